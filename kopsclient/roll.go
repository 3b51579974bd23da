package kopsclient

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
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
	// OnDetach is told of an instance that kops is about to detach. kops does not wait for it, and is stopped by its error.
	OnDetach func(id string) error
}

var progress = regexp.MustCompile(`^(Draining the node|Stopping instance|Detaching instance|deleting warm pool|Cluster did not|error when evicting)`)

var detaching = regexp.MustCompile(`^Detaching instance "(i-[0-9a-f]+)"`)

// Roll replaces the instances of one group that kops finds out of date.
// It takes a single group because, after a failed drain, kops goes on to the next.
func (c *Client) Roll(ctx context.Context, group string, options RollOptions) error {
	_, err := c.execute(ctx, c.rollCommand(group, options))
	return err
}

// DrainGroup is Roll until kops has drained one node, which is left running. It is false if kops ended without that.
func (c *Client) DrainGroup(ctx context.Context, group string, options RollOptions) (drained bool, err error) {
	return c.untilDrained(ctx, c.rollCommand(group, options))
}

func (c *Client) rollCommand(group string, options RollOptions) command {
	args := c.on("rolling-update", "cluster", "--yes", "--instance-group="+group,
		"--fail-on-drain-error=true", "--fail-on-validate-error=true",
		"--validation-timeout="+options.ValidationTimeout.String(), "--drain-timeout="+options.DrainTimeout.String(),
		"--control-plane-interval="+options.Interval.String(), "--node-interval="+options.Interval.String(),
		"--bastion-interval="+options.Interval.String())
	var last string
	var lastAt time.Time
	return command{args: slices.Concat(args, c.apiAccess()), onLine: func(line string) error {
		// kops repeats itself every few seconds while it waits.
		message := klogPrefix.ReplaceAllString(line, "")
		if progress.MatchString(message) && (message != last || time.Since(lastAt) >= time.Minute) {
			options.OnProgress(message)
			last, lastAt = message, time.Now()
		}
		if found := detaching.FindStringSubmatch(message); found != nil {
			return options.OnDetach(found[1])
		}
		return nil
	}}
}

var errDrained = errors.New("the node is drained")

// untilDrained has kops pause for a year between the drain and the termination, and stops it when it says so.
// There is no race to lose: if we miss the line, or are suspended, the instance still lives.
func (c *Client) untilDrained(ctx context.Context, drain command) (bool, error) {
	_, err := c.execute(ctx, command{args: append(drain.args, "--post-drain-delay=8760h"), onLine: func(line string) error {
		if strings.HasSuffix(line, "] Waiting for 8760h0m0s for pods to stabilize after draining.") {
			return errDrained
		}
		return drain.onLine(line)
	}})
	if errors.Is(err, errDrained) {
		return true, nil
	}
	return false, err
}
