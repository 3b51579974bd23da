// Package upgrade is the product's commands, free of flags and terminals: it starts, resumes and aborts runs.
package upgrade

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/notify"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// Service acts on one cluster.
type Service struct {
	Cluster model.Cluster
	Journal *state.Store
	// Connect makes the clients that a run with these options needs.
	Connect func(ctx context.Context, options state.Options) (steps.Clients, error)
	// Recommended reads the cluster's kops channel.
	Recommended func(ctx context.Context) ([]model.Version, error)
	// Environment returns the variables that affect rendering, with secrets reduced to salted digests.
	Environment func(salt string) map[string]string
	// Holder names this process to others who find the cluster held.
	Holder string
	// Caller, if it is set, says more of it for the record.
	Caller func(context.Context) state.Caller
	Log    *zap.Logger
	Redact func(string) string
}

// Request is what the user asked for.
type Request struct {
	// Kind is set for a roll or a rollback, which need no Target.
	Kind state.RunKind
	// Target may be nil if there is an unfinished run, and OnlyResume forbids starting another.
	Target     *model.Target
	OnlyResume bool
	Via        []model.Version
	// RollEveryMinor replaces the workers in each hop, and not only when the skew policy demands it.
	RollEveryMinor bool
	// Override applies the options that the user gave to the defaults, or to those that the run recorded.
	Override      func(*state.Options)
	StopAfter     string
	AcceptChanges bool
	ExternalWait  time.Duration
	// Until is a deadline, if it is set. Like Notify, it holds for this process alone.
	Until time.Time
	// Notify, if set, must not block.
	Notify func(notify.Notice)
	// Retry allows what a rollback or an abort has taken back.
	Retry bool
	// DropGates forgets the gates that the run has recorded.
	DropGates bool
	// saved is set by Apply.
	saved *SavedPlan
	// Approve is shown the plan before anything is written. An error from it ends the command.
	Approve func(Plan) error
	Follow  Follow

	// planOnly is set when no run will follow.
	planOnly bool
	// mustRun is set when there is a run to end, whatever else there is to do.
	mustRun bool
}

// given has the options of this very command.
func (r Request) given() (options state.Options) {
	r.Override(&options)
	return options
}

// Follow starts to show a run's progress, for which it may call status from any goroutine until stop has returned.
type Follow func(status func() Status) (stop func())

// DefaultOptions are those of a run that was given no flags. The first two timeouts are kops's own.
func DefaultOptions() state.Options {
	return state.Options{
		Mode:              state.Direct,
		PauseAutoscalers:  state.PauseAuto,
		ValidationTimeout: state.Duration{Duration: 15 * time.Minute},
		DrainTimeout:      state.Duration{Duration: 15 * time.Minute},
		JobTimeout:        state.Duration{Duration: 10 * time.Minute},
		Parallel:          model.AutoParallel,
	}
}

// LeaveRollsToKops is --parallel 0. kops waits for no evidence after a termination, so it gets its own intervals back.
func LeaveRollsToKops(options *state.Options) {
	if options.Parallel == "" {
		return
	}
	interval := state.Duration{Duration: 15 * time.Second}
	options.Parallel = ""
	options.ControlPlaneInterval, options.NodeInterval = cmp.Or(options.ControlPlaneInterval, interval), cmp.Or(options.NodeInterval, interval)
}

// ownRun returns the journal's run, unless it was for an earlier cluster of the same name.
func (s Service) ownRun(reading state.Reading) *state.Run {
	run := reading.Run
	// `kops replace` from a file with no creationTimestamp erases the cluster's, which must not lose us the run.
	if run != nil && !run.ClusterCreated.IsZero() && !s.Cluster.Created.IsZero() && !run.ClusterCreated.Equal(s.Cluster.Created) {
		return nil
	}
	return run
}

func (s Service) unfinished(reading state.Reading) *state.Run {
	if run := s.ownRun(reading); run != nil && !run.Finished() {
		return run
	}
	return nil
}

func (s Service) read(ctx context.Context) (state.Reading, error) {
	reading, err := s.Journal.Read(ctx)
	return reading, explain(err)
}

// awaitFree reads the journal once no live process holds the lease.
func (s Service) awaitFree(ctx context.Context) (state.Reading, error) {
	reading, err := s.Journal.AwaitFree(ctx, func(holder state.Holder) {
		s.Log.Info("The cluster is locked by " + holder.Name + ". If that process is gone, this one takes over in a minute.")
	})
	return reading, explain(err)
}

// explain gives the journal's errors, which know nothing of exit codes, a kind and a remedy.
func explain(err error) error {
	if unreadable, ok := errors.AsType[*state.UnreadableError](err); ok {
		if unreadable.Newer {
			return fault.New(fault.Usage, "%w", err).WithFix("Use the release of kops-safe-upgrade that wrote it, or a later one.")
		}
		return fault.New(fault.Usage, "%w", err).
			WithFix("Restore an earlier version of that object; or move it aside, check your autoscalers by hand, and start again.")
	}
	if _, held := errors.AsType[*state.HeldError](err); held {
		return fault.New(fault.Locked, "%w", err).WithFix("Follow it with `kops-safe-upgrade status`.")
	}
	if errors.Is(err, state.ErrUnconditional) {
		return fault.New(fault.Usage, "%w, so two runs could lock the cluster at once", state.ErrUnconditional).
			WithFix("Use a store that honours If-Match and If-None-Match, as AWS S3 does.")
	}
	return err
}

func (s Service) newUpgrade(ctx context.Context, options state.Options, request Request, expected state.Expected) (*steps.Upgrade, error) {
	clients, err := s.Connect(ctx, options)
	if err != nil {
		return nil, err
	}
	clients.Cloud = newMonotonicCloud(clients.Cloud, expected.Templates)
	if request.DropGates {
		options.GateCommands, options.GateQueries = 0, nil
	}
	recordGates(&options, clients.Gates)
	if err := checkEngineRolls(options); err != nil {
		return nil, err
	}
	return &steps.Upgrade{
		Clients: clients, Journal: s.Journal, Cluster: s.Cluster, KopsVersion: clients.Kops.Version(), Options: options, Given: request.given(),
		ExternalWait: request.ExternalWait, Until: request.Until,
	}, nil
}
