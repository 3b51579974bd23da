package kube

import (
	"bufio"
	"context"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
)

// DeprecatedAPIs reads the metrics of whichever API server answers.
func (i Inspector) DeprecatedAPIs(ctx context.Context) (apis []inspect.DeprecatedAPI, err error) {
	err = i.client.do(ctx, "reading the API server's metrics", func(api *connection) error {
		metrics, err := api.CoreV1().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").Stream(ctx)
		if err != nil {
			return err
		}
		apis, err = scanDeprecatedAPIs(metrics)
		return errors.Join(err, metrics.Close())
	})
	return apis, err
}

var metricLabel = regexp.MustCompile(`(\w+)="([^"]*)"`)

// scanDeprecatedAPIs goes a line at a time, since a large cluster's metrics run to tens of megabytes.
func scanDeprecatedAPIs(metrics io.Reader) ([]inspect.DeprecatedAPI, error) {
	const maxMetricsBytes = 512 << 20
	limited := &io.LimitedReader{R: metrics, N: maxMetricsBytes}
	var apis []inspect.DeprecatedAPI
	lines := bufio.NewScanner(limited)
	for lines.Scan() {
		if !strings.HasPrefix(lines.Text(), "apiserver_requested_deprecated_apis{") {
			continue
		}
		label := map[string]string{}
		for _, match := range metricLabel.FindAllStringSubmatch(lines.Text(), -1) {
			label[match[1]] = match[2]
		}
		// An API that is deprecated with no end in sight has no release.
		minor, err := strconv.Atoi(strings.TrimPrefix(label["removed_release"], "1."))
		api := inspect.DeprecatedAPI{Name: strings.TrimSuffix(label["resource"]+"."+label["group"], ".") + "/" + label["version"], RemovedIn: minor}
		if err == nil && !slices.Contains(apis, api) {
			apis = append(apis, api)
		}
	}
	if limited.N == 0 {
		return nil, errors.New("they are too large")
	}
	return apis, lines.Err()
}
