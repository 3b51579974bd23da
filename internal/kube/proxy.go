package kube

import (
	"context"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

// Proxy hands use the URL of a path on the API server, and a transport that has our credentials.
func (c *Client) Proxy(ctx context.Context, path string, use func(url string, transport http.RoundTripper) error) error {
	var result error
	err := c.do(ctx, "reaching "+path, func(api *connection) error {
		transport, err := rest.TransportFor(api.config)
		if err != nil {
			return err
		}
		watched := &unauthorizedWatch{RoundTripper: transport}
		target := api.CoreV1().RESTClient().Get().AbsPath(path).URL()
		target.RawQuery = ""
		result = use(target.String(), watched)
		if watched.refused {
			return apierrors.NewUnauthorized("the credentials were refused")
		}
		return nil
	})
	if err != nil {
		return err
	}
	return result
}

// unauthorizedWatch lets credentials that have expired be renewed, whatever client makes the request.
type unauthorizedWatch struct {
	http.RoundTripper
	refused bool
}

func (w *unauthorizedWatch) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := w.RoundTripper.RoundTrip(request)
	w.refused = err == nil && reply.StatusCode == http.StatusUnauthorized
	return reply, err
}
