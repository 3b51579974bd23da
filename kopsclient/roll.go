package kopsclient

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// RollOptions tune a rolling update.
type RollOptions struct {
	ValidationTimeout time.Duration
	DrainTimeout      time.Duration
	// Interval is the pause after each termination.
	Interval time.Duration
	// OnProgress receives those of kops's messages that say what it is doing.
	OnProgress func(message string)
}

var progress = regexp.MustCompile(`^(Draining the node|Stopping instance|Detaching instance|deleting warm pool|Cluster did not|error when evicting)`)

// Roll replaces the instances of one group that kops finds out of date.
// It takes a single group because, after a failed drain, kops goes on to the next.
func (c *Client) Roll(ctx context.Context, group string, options RollOptions) error {
	args := c.on("rolling-update", "cluster", "--yes", "--instance-group="+group,
		"--fail-on-drain-error=true", "--fail-on-validate-error=true",
		"--validation-timeout="+options.ValidationTimeout.String(), "--drain-timeout="+options.DrainTimeout.String(),
		"--control-plane-interval="+options.Interval.String(), "--node-interval="+options.Interval.String(),
		"--bastion-interval="+options.Interval.String())
	var last string
	var lastAt time.Time
	_, err := c.run(ctx, func(line string) {
		// kops repeats itself every few seconds while it waits.
		message := klogPrefix.ReplaceAllString(line, "")
		if progress.MatchString(message) && (message != last || time.Since(lastAt) >= time.Minute) {
			options.OnProgress(message)
			last, lastAt = message, time.Now()
		}
	}, slices.Concat(args, c.apiAccess())...)
	return err
}

// DeleteInstance drains and terminates one instance. Unlike a roll, it does not need the cluster to validate.
func (c *Client) DeleteInstance(ctx context.Context, id string) error {
	_, err := c.run(ctx, nil, slices.Concat(c.on("delete", "instance", id, "--yes", "--surge=false", "--fail-on-drain-error=true"), c.apiAccess())...)
	return err
}

// Validate returns what kops finds wrong with the cluster. An error means that kops could not look.
func (c *Client) Validate(ctx context.Context) ([]model.Failure, error) {
	stdout, runErr := c.read(ctx, slices.Concat(c.on("validate", "cluster", "--output=json"), c.apiAccess())...)
	var result struct {
		Failures []model.Failure `json:"failures"`
	}
	// kops exits 1 both when the cluster is unhealthy and when it cannot tell; only the first prints a result.
	decodeErr := json.Unmarshal(stdout, &result)
	if runErr != nil && len(result.Failures) == 0 {
		return nil, runErr
	}
	if decodeErr != nil {
		return nil, fmt.Errorf("decoding the result of kops validate: %w", decodeErr)
	}
	return result.Failures, nil
}

// AdminKubeconfig has kops sign an administrator's certificate. The kubeconfig is on disk only for a moment.
func (c *Client) AdminKubeconfig(ctx context.Context, lifetime time.Duration) ([]byte, error) {
	dir, err := os.MkdirTemp(c.config.Scratch, "admin-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	file := dir + "/kubeconfig"
	if _, err := c.read(ctx, slices.Concat(c.on("export", "kubeconfig", "--admin="+lifetime.String(), "--kubeconfig="+file), c.apiAccess())...); err != nil {
		return nil, err
	}
	return os.ReadFile(file)
}
