package upgrade

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/progress"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// Pause asks the live run to pause, and does not wait for that. It needs only the state store.
func (s Service) Pause(ctx context.Context) (*Status, error) {
	reading, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	isLive := reading.Lease != nil && !reading.Abandoned
	switch {
	case isLive && reading.FormatVersion == 1:
		return nil, fault.New(fault.Usage, "%s runs a release that cannot be paused", reading.Lease.Name).WithFix("Press Ctrl-C there, or use `kops-safe-upgrade unlock`.")
	case isLive && reading.Run.Aborting:
		return nil, fault.New(fault.Usage, "the run is being aborted, and an abort cannot be paused").WithFix("It replaces no node. Follow it with `kops-safe-upgrade status --watch`.")
	}
	// It is stored even if no run is live, since one that is still checking holds no lease yet.
	if err := s.Journal.RequestPause(ctx, reading, s.caller(ctx).String()); err != nil {
		return nil, fmt.Errorf("storing the request: %w", err)
	}
	return s.Status(ctx)
}

// pendingPause returns the request that the lease's holder has yet to obey. A status is of use without it, so errors are only logged.
func (s Service) pendingPause(ctx context.Context, reading state.Reading) *state.Pause {
	if reading.Lease == nil || reading.Abandoned {
		return nil
	}
	request, err := s.Journal.PauseRequest(ctx)
	if err != nil {
		s.Log.Warn("Cannot tell whether someone has asked for a pause: " + err.Error())
	}
	if request.Lease != reading.Lease.ID {
		return nil
	}
	return pauseOf(request)
}

func pauseOf(request state.PauseRequest) *state.Pause {
	return &state.Pause{Cause: state.PausedOnRequest, By: request.By, At: request.At}
}

// pauseWatch notices a request that is made after the process has started.
type pauseWatch struct {
	Service
	startedAt time.Time

	mu sync.Mutex
	// atStart is the ID of the request that was there already, once that is known.
	atStart   *string
	pause     *state.Pause
	nextRead  time.Time
	hasWarned bool
}

func (s Service) watchForPause(ctx context.Context) *pauseWatch {
	watch := &pauseWatch{Service: s, startedAt: time.Now()}
	watch.request(ctx)
	watch.nextRead = time.Time{}
	return watch
}

// request never fails: a store that cannot be read is for the lease to judge.
func (w *pauseWatch) request(ctx context.Context) *state.Pause {
	const readEvery, readTimeout = 2 * time.Second, 5 * time.Second
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pause != nil || time.Now().Before(w.nextRead) {
		return w.pause
	}
	limited, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	request, err := w.Journal.PauseRequest(limited)
	w.nextRead = time.Now().Add(readEvery)
	switch {
	case err != nil:
		if !w.hasWarned && ctx.Err() == nil {
			w.Log.Warn("`kops-safe-upgrade pause` cannot reach this run while this fails: " + err.Error())
		}
		w.hasWarned = true
	case w.atStart == nil && w.hasWarned && !request.At.Before(w.startedAt):
		// The first look failed, so only the clocks can tell that this request is new.
		w.pause = pauseOf(request)
	case w.atStart == nil:
		w.atStart = &request.ID
	case request.ID != *w.atStart && request.ID != "":
		w.pause = pauseOf(request)
	}
	return w.pause
}

// Window is how much of a run should be over by --until. It is an estimate.
type Window struct {
	Until time.Time `json:"until"`
	// Fitting counts the nodes that are replaced by then, of the Replacements that are left.
	Fitting      int `json:"fitting"`
	Replacements int `json:"replacements"`
}

// describeWindow takes the run that is being continued, if there is one, for its pace.
func (p *Plan) describeWindow(upgrade *steps.Upgrade, run *state.Run) {
	if upgrade.Until.IsZero() || p.NothingToDo {
		return
	}
	if !p.Resumes {
		run = p.draftRun(upgrade.Options.Parallel)
	}
	p.Window = &Window{Until: upgrade.Until}
	p.Window.Fitting, p.Window.Replacements = upgrade.Fit(run)
	if upgrade.StopsScaleUpEarly() {
		p.Notices = append(p.Notices, "The control plane starts only if all of it fits before --until. Once started, it is finished even after that time, so that scale-up works again.")
	}
}

// String says how much fits.
func (w Window) String() string {
	until := w.Until.Format(time.RFC3339)
	switch w.Fitting {
	case w.Replacements:
		return "All of it should fit before " + until + "."
	case 0:
		server, worker := progress.ServerAllowance, progress.WorkerAllowance
		return fmt.Sprintf("No node fits before %s. Until it has measured a replacement, the run assumes %s for a control-plane node, and %s for a worker.",
			until, server.Boot+server.Drain, worker.Boot+worker.Drain)
	}
	return fmt.Sprintf("About %d of %s should fit before %s. The run then pauses, and the same command goes on.", w.Fitting, model.Count(w.Replacements, "node"), until)
}
