package cloud

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/sync/singleflight"
)

const (
	// renewAhead is how long before its end a session is renewed, unless that is over half of its life.
	renewAhead = 5 * time.Minute
	// renewAgainAfter spaces out renewals that fail.
	renewAgainAfter = 5 * time.Second
)

var errNoCredentials = errors.New("no usable AWS credentials were found")

// session holds credentials, and renews them ahead of time. The SDK's own cache does that only by dropping credentials
// that still work, so that a moment's trouble with STS would fail every call.
type session struct {
	fetch    func(context.Context) (aws.Credentials, error)
	renewals singleflight.Group

	mu      sync.Mutex
	current aws.Credentials
	renewAt time.Time
}

// Retrieve implements aws.CredentialsProvider. It waits for a renewal only if it has no credentials that work.
func (s *session) Retrieve(ctx context.Context) (aws.Credentials, error) {
	s.mu.Lock()
	current, due := s.current, s.current.CanExpire && time.Now().After(s.renewAt)
	s.mu.Unlock()

	usable := current.HasKeys() && !current.Expired()
	if usable && !due {
		return current, nil
	}
	renewed := s.renewals.DoChan("", func() (any, error) { return s.renew(context.WithoutCancel(ctx)) })
	if usable {
		return current, nil
	}
	select {
	case <-ctx.Done():
		return aws.Credentials{}, ctx.Err()
	case result := <-renewed:
		return result.Val.(aws.Credentials), result.Err
	}
}

func (s *session) renew(ctx context.Context) (aws.Credentials, error) {
	fresh, err := s.fetch(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.renewAt = time.Now().Add(renewAgainAfter)
		return aws.Credentials{}, fmt.Errorf("%w: %w", errNoCredentials, err)
	}
	s.current, s.renewAt = fresh, fresh.Expires.Add(-min(renewAhead, time.Until(fresh.Expires)/2))
	return fresh, nil
}

// drop is for credentials that AWS has called expired, whatever our own clock says.
func (s *session) drop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = aws.Credentials{}
}
