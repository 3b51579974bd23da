package roller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/drain"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// minSetAside is how many replacements may be left half done before a roll stops, unless more than that may be in flight.
const minSetAside = 3

const diagnoseFix = "`kops-safe-upgrade diagnose` says why a group lacks nodes."

// outcome is what could not be replaced, and the workloads that have failed. The rest go on, and the run fails at the end.
type outcome struct {
	reasons, fixes []string
	// nodes counts them all, and halfDone those that are left detached or cordoned.
	nodes, halfDone int
	// blockers are the budgets and workloads that have kept a node from draining.
	blockers map[workloads.Guard]bool
	// failed has what became of each workload whose successors did not turn ready.
	failed []*failedWorkload
	// unfinished has the nodes that only wait for a pod to end, which is no failure.
	unfinished []string
}

type failedWorkload struct {
	owner       model.Owner
	cause, fate string
}

func (o *outcome) hasFailed(owner model.Owner) bool {
	return slices.ContainsFunc(o.failed, func(w *failedWorkload) bool { return w.owner == owner })
}

func (o *outcome) add(nodes int, reason, fix string) {
	o.nodes, o.reasons = o.nodes+nodes, append(o.reasons, reason)
	o.addFix(fix)
}

func (o *outcome) addFix(fix string) {
	if fix == "" {
		return
	}
	if !slices.Contains(o.fixes, fix) {
		o.fixes = append(o.fixes, fix)
	}
}

func (o *outcome) summary() string {
	var parts []string
	if len(o.failed) > 0 {
		each := each(o.failed, func(w *failedWorkload) string { return fmt.Sprintf("%s (%s; %s)", w.owner, w.cause, w.fate) })
		parts = append(parts, fmt.Sprintf("%s did not recover from a drain: %s", model.Count(len(o.failed), "workload"), strings.Join(each, ", ")))
	}
	if o.nodes > 0 {
		parts = append(parts, fmt.Sprintf("%s could not be replaced (left running): %s", model.Count(o.nodes, "node"), model.Brief(o.reasons)))
	} else if len(o.reasons) > 0 {
		parts = append(parts, model.Brief(o.reasons))
	}
	return strings.Join(parts, "; ")
}

// report adds the outcome to the error, if any, with which a roll has ended. A failure is never hidden behind a pause.
func (o *outcome) report(err error) error {
	summary, fix := o.summary(), strings.Join(o.fixes, " ")
	switch {
	case errors.Is(err, context.Canceled):
		return err
	// The step is tried again, and finds the same.
	case fault.IsTransient(err):
		return err
	case summary == "":
		return cmp.Or(err, o.pause())
	case err == nil:
		return fault.New(fault.Failed, "%s", summary).WithFix("%s", fix)
	}
	if paused, isPause := errors.AsType[*Paused](err); isPause {
		return &Paused{Pause: paused.Pause, Reason: paused.Reason + "; " + summary, Fix: fix, IsFailure: true}
	}
	return fault.New(fault.KindOf(err), "%w; %s", err, summary).WithFix("%s", cmp.Or(fault.FixOf(err), fix))
}

// pause is nil unless a node waits for a pod to end.
func (o *outcome) pause() error {
	if len(o.unfinished) == 0 {
		return nil
	}
	return &Paused{Pause: state.Pause{Cause: state.PausedForJob, At: time.Now().UTC()}, Reason: model.Brief(o.unfinished), Fix: strings.Join(o.fixes, " ")}
}

// setNodeAside gives up a drain, or never begins it. A control plane cannot go on around one of its nodes.
func (f *fleet) setNodeAside(m *instance, obstacle drain.Obstacle) {
	halfDone := 0
	if m.isSurged() || m.cordoned {
		halfDone = 1
	}
	m.setAside()
	reason := fmt.Sprintf("node %s cannot be drained: %s", m, obstacle.Reason)
	switch {
	case obstacle.Passes:
		f.leaveUnfinished(fmt.Sprintf("node %s waits for a pod to end: %s", m, obstacle.Reason), obstacle.Fix, halfDone)
	case obstacle.AtTheEnd && m.group.MayHoldEtcd():
		f.fail(gaveUp("the other etcd members before terminating "+m.ID, f.readyTimeout(), obstacle.Reason).WithFix(quorumFix))
	case f.ofServers:
		f.fail(fault.New(fault.Failed, "%s", reason).WithFix("%s", obstacle.Fix))
	default:
		f.left.block(obstacle.Guards)
		f.noteSetAside(1, halfDone, reason, obstacle.Fix)
	}
}

func (o *outcome) block(guards []workloads.Guard) {
	if o.blockers == nil {
		o.blockers = map[workloads.Guard]bool{}
	}
	for _, guard := range guards {
		o.blockers[guard] = true
	}
}

func (f *fleet) leaveUnfinished(reason, fix string, halfDone int) {
	o := f.left
	f.log.Info("Left for later: " + reason)
	o.unfinished, o.halfDone = append(o.unfinished, reason), o.halfDone+halfDone
	o.addFix(fix)
	if f.ofServers || f.hasTooManyHalfDone() {
		f.failure = cmp.Or(f.failure, o.pause())
	}
}

func (f *fleet) setGroupAside(g *group, why, fix string) {
	if f.ofServers {
		f.fail(fault.New(fault.Failed, "%s", why).WithFix("%s", fix))
		return
	}
	halfDone := 0
	if g.isLaunching() && !g.capacity().stuck {
		halfDone = 1
	}
	g.isSetAside, g.active, g.waitsFor = true, false, ""
	f.noteSetAside(len(g.stale), halfDone, "the roll of "+g.Name+" has stopped: "+why, fix)
}

func (f *fleet) noteSetAside(nodes, halfDone int, reason, fix string) {
	f.left.add(nodes, reason, fix)
	f.log.Warn("Set aside, while the rest go on: " + reason)
	f.left.halfDone += halfDone
	if f.failure != nil {
		return
	}
	if f.hasTooManyHalfDone() {
		f.fail(fault.New(fault.Failed, "the limit of %d replacements left half done was reached, so the roll has stopped", f.left.halfDone))
	}
}

func (f *fleet) hasTooManyHalfDone() bool { return f.left.halfDone >= max(minSetAside, f.allowance) }
