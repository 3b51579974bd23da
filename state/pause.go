package state

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"time"
)

// PauseRequest asks a live run to pause. It is an object of its own, since only the lease's holder writes the journal.
type PauseRequest struct {
	// ID is new for each request. A process obeys any other than the one that it found when it started, so no clocks are compared.
	ID string `json:"id"`
	// Lease is the ID of the lease that was held when it was made, if one was.
	Lease string    `json:"lease,omitempty"`
	By    string    `json:"by"`
	At    time.Time `json:"at"`
}

// PauseCause is what has paused a run.
type PauseCause string

// The causes.
const (
	PausedOnRequest  PauseCause = "request"
	PausedByDeadline PauseCause = "deadline"
	PausedByGate     PauseCause = "gate"
	// PausedForJob is for a run that has only nodes left whose Jobs cannot retry.
	PausedForJob PauseCause = "job"
)

// Pause says why a run has stopped at a point where the cluster is safe to leave.
type Pause struct {
	Cause PauseCause `json:"cause"`
	// By is who asked, and At when they did. For the other causes, At is when the run began to pause.
	By string    `json:"by,omitempty"`
	At time.Time `json:"at"`
}

func (s *Store) pauseKey() string { return path.Join(s.prefix, "pause.json") }

// RequestPause stores a request for whoever holds the lease in a reading.
func (s *Store) RequestPause(ctx context.Context, reading Reading, by string) error {
	request := PauseRequest{ID: rand.Text(), By: by, At: time.Now().UTC()}
	if reading.Lease != nil {
		request.Lease = reading.Lease.ID
	}
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return retry(ctx, func(ctx context.Context) error {
		_, err := s.bucket.Put(ctx, s.pauseKey(), body, Condition{})
		return err
	})
}

// PauseRequest returns the latest request, which is empty if there has been none.
func (s *Store) PauseRequest(ctx context.Context) (request PauseRequest, err error) {
	const maxRequestBytes = 4 << 10
	object, err := s.bucket.Get(ctx, s.pauseKey(), maxRequestBytes)
	if errors.Is(err, ErrNotFound) {
		return PauseRequest{}, nil
	}
	if err == nil {
		err = json.Unmarshal(object.Body, &request)
	}
	if err != nil {
		return PauseRequest{}, fmt.Errorf("reading %s: %w", s.bucket.URL(s.pauseKey()), err)
	}
	return request, nil
}
