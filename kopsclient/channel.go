package kopsclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	kopsapi "k8s.io/kops/pkg/apis/kops"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/bounded"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const maxChannelBytes = 4 << 20

// RecommendedVersions reads the Kubernetes versions that a kops channel recommends, at most one a minor.
// It calls open for a channel that is kept in S3.
func RecommendedVersions(ctx context.Context, channel string, open Opener) ([]model.Version, error) {
	location, err := kopsapi.ResolveChannel(cmp.Or(channel, kopsapi.DefaultChannel))
	if err != nil {
		return nil, err
	}
	if location == nil {
		return nil, errors.New("the cluster has no channel")
	}
	raw, err := fetchChannel(ctx, location, open)
	if err != nil {
		return nil, fmt.Errorf("the channel %s cannot be read: %w", location.Redacted(), err)
	}
	var decoded kopsapi.Channel
	if err := decodeTolerantly(raw, &decoded); err != nil {
		return nil, fmt.Errorf("the channel %s cannot be decoded: %w", location.Redacted(), err)
	}
	var versions []model.Version
	seen := map[string]bool{}
	for _, entry := range decoded.Spec.KubernetesVersions {
		// ParseTarget turns down a pre-release, which is no version to pass through.
		if target, err := model.ParseTarget(entry.RecommendedVersion); err == nil && target.HasPatch && !seen[target.Series()] {
			seen[target.Series()] = true
			versions = append(versions, target.Version)
		}
	}
	return versions, nil
}

func fetchChannel(ctx context.Context, location *url.URL, open Opener) ([]byte, error) {
	const timeout = 20 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	switch location.Scheme {
	case "s3":
		bucket, err := open(ctx, "s3://"+location.Host)
		if err != nil {
			return nil, err
		}
		object, err := bucket.Get(ctx, strings.TrimPrefix(location.Path, "/"), maxChannelBytes)
		return object.Body, err
	case "file":
		return bounded.ReadFile(location.Host+location.Path, maxChannelBytes)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location.String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(response.Status)
	}
	return bounded.Read(response.Body, maxChannelBytes)
}
