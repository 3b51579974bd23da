package kopsclient

import (
	"context"
	"regexp"
	"slices"
	"time"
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
