// Package prometheus asks a Prometheus whether a query returns any series.
package prometheus

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	prom "github.com/prometheus/common/model"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const maxReplyBytes = 8 << 20

// Address is where a Prometheus is: at a URL, or behind a Service that the API server reaches for us.
type Address struct {
	URL string
	// ProxyPath is the Service's path on the API server.
	ProxyPath string
}

var servicePattern = regexp.MustCompile(`^([a-z0-9-]+)/((?:https?:)?[a-z][a-z0-9-]*:[a-z0-9-]+)((?:/[\w-]+)*)/?$`)

// ParseAddress takes a URL, or NAMESPACE/[https:]SERVICE:PORT[/PREFIX]. Its error does not quote the text, which may hold a password.
func ParseAddress(text string) (Address, error) {
	if parts := servicePattern.FindStringSubmatch(text); parts != nil {
		return Address{ProxyPath: "/api/v1/namespaces/" + parts[1] + "/services/" + parts[2] + "/proxy" + parts[3]}, nil
	}
	if parsed, err := url.Parse(text); err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Host == "" {
		return Address{}, errors.New("it is neither an http or https URL nor NAMESPACE/SERVICE:PORT")
	}
	return Address{URL: text}, nil
}

// Series describes what a query returns now, or returns "" if that is nothing. It quotes the server in full,
// since a secret that has been cut short can no longer be found.
func Series(ctx context.Context, address string, transport http.RoundTripper, query string) (string, error) {
	// A redirect is most often to a login page, and must not be sent the token.
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client, err := api.NewClient(api.Config{Address: address, Client: &http.Client{Transport: bounded{transport}, CheckRedirect: noRedirects}})
	if err != nil {
		return "", err
	}
	// With no time given, the server's clock counts and not ours.
	value, warnings, err := v1.NewAPI(client).Query(ctx, query, time.Time{})
	if failure, answered := errors.AsType[*v1.Error](err); answered && failure.Detail != "" {
		return "", fmt.Errorf("%s: %s", failure.Msg, strings.TrimSpace(failure.Detail))
	}
	// Its text would quote the address, which may hold a token.
	if failure, isOfRequest := errors.AsType[*url.Error](err); isOfRequest {
		return "", failure.Err
	}
	if err != nil {
		return "", err
	}
	var series []prom.Metric
	switch result := value.(type) {
	case prom.Vector:
		for _, sample := range result {
			series = append(series, sample.Metric)
		}
	case prom.Matrix:
		for _, stream := range result {
			series = append(series, stream.Metric)
		}
	default:
		return "", errors.New("it returns a single value and not series; write it as a filter, as in `up == 0`")
	}
	// Prometheus 2.48 to 2.53 puts its hints on style among the warnings. They say nothing about the data.
	warnings = slices.DeleteFunc(warnings, func(warning string) bool { return strings.HasPrefix(warning, "PromQL info:") })
	switch {
	case len(series) > 0:
		return fmt.Sprintf("it returns %d series, such as %s", len(series), series[0]), nil
	// Thanos and its like warn when part of the data is out of reach, so that an empty result proves nothing.
	case len(warnings) > 0:
		return "", fmt.Errorf("the result may be partial: %s", model.Brief(warnings))
	}
	return "", nil
}

type bounded struct{ http.RoundTripper }

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := b.RoundTripper.RoundTrip(request)
	if err == nil {
		reply.Body = http.MaxBytesReader(nil, reply.Body, maxReplyBytes)
	}
	return reply, err
}
