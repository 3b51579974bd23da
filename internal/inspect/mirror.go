package inspect

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

const mirrorTimeout = 15 * time.Second

// Mirrors asks a cluster's file repository and image registry what they hold. It downloads nothing.
type Mirrors struct {
	Client *http.Client
}

// HasFile asks for a file's headers.
func (m Mirrors) HasFile(ctx context.Context, location string) (Presence, error) {
	ctx, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	return head(ctx, m.Client, location, http.Header{})
}

func head(ctx context.Context, client *http.Client, location string, header http.Header) (Presence, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, location, nil)
	if err != nil {
		return Absent, errors.New("a mirror's address is not a URL")
	}
	request.Header = header
	response, err := client.Do(request)
	if err != nil {
		return failure(request.URL.Host, err)
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusOK:
		return Present, nil
	case http.StatusNotFound:
		return Absent, nil
	}
	return otherStatus(request.URL.Host, response.StatusCode)
}

// failure quotes neither the URL nor the reply, since either may hold a credential.
func failure(host string, err error) (Presence, error) {
	if reply, ok := errors.AsType[*transport.Error](err); ok {
		return otherStatus(host, reply.StatusCode)
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return Absent, fmt.Errorf("asking %s: %w", host, err)
}

func otherStatus(host string, status int) (Presence, error) {
	if status == http.StatusUnauthorized || status == http.StatusForbidden {
		return Refused, nil
	}
	return Absent, fmt.Errorf("%s answers with status %d", host, status)
}
