package roller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// severalFailures is how many workloads must fail for the new nodes to be blamed, and not the workloads.
const severalFailures = 2

// recovery watches the successors of evicted pods, and gives a workload its old nodes back when those fail.
type recovery struct {
	*fleet
	steering *steering
	rescues  []*rescue
	// isHalted is set once no drain may go on.
	isHalted bool
	lookedAt time.Time
	// suspect names a successor that is failing, while it is too soon to call that certain.
	suspect string
	// uncordon has the nodes that are to be given back, until that has been done.
	uncordon map[string]bool
}

func newRecovery(f *fleet) *recovery {
	return &recovery{fleet: f, steering: newSteering(f), uncordon: map[string]bool{}}
}

// isActive holds while a workload is being given its nodes back. Nothing begins meanwhile.
func (r *recovery) isActive() bool { return len(r.rescues)+len(r.uncordon) > 0 }

// isSteering holds while new nodes take no pods, so that no other pod may be evicted.
func (r *recovery) isSteering() bool { return r.steering.isOn() }

func (r *recovery) postpone(outage time.Duration) {
	r.index.Ledger.Postpone(outage)
	for _, rescue := range r.rescues {
		rescue.since, rescue.steersSince = rescue.since.Add(outage), rescue.steersSince.Add(outage)
	}
}

func (r *recovery) update(now *round, goesOn bool) {
	if time.Since(r.lookedAt) >= tick {
		r.lookedAt = time.Now()
		r.look(now)
	}
	r.rescues = slices.DeleteFunc(r.rescues, func(rescue *rescue) bool { return rescue.advance(r, now) })
	if r.isHalted {
		r.callOff(func(*instance) bool { return true })
	}
	r.giveBack(now)
	r.steering.update(now, r.rescues, goesOn)
}

func (r *recovery) look(now *round) {
	r.suspect = ""
	ledger := r.index.Ledger
	ledger.TakeBackUnevicted()
	for _, w := range ledger.Owing() {
		switch {
		case r.Operator.excuses(w.Owner):
			ledger.Forgive(w)
		case r.isStranded(w):
			r.begin(ledger.FailureOf(w, w.Suspect()))
		case !w.IsAwaited():
			r.steering.retry(now, w)
		case r.onlyGivesBack() && len(r.homesOf(w)) == 0:
			if suspect := w.Suspect(); suspect != nil {
				r.log.Warn(fmt.Sprintf("%s is short of a replica, and no old node is left for it: %s.", w.Owner, ledger.FailureOf(w, suspect).Cause))
			}
			w.StopAwaiting()
		case w.Suspect() != nil:
			r.suspect = min(cmp.Or(r.suspect, w.Owner.String()), w.Owner.String())
		}
	}
	// Once the new nodes are known to be bad, so is the cause of any crash on them.
	isBlamed := len(r.left.failed) >= severalFailures
	for _, failure := range ledger.Failures(r.drainTimeout(), isBlamed) {
		if !slices.ContainsFunc(r.rescues, func(rescue *rescue) bool { return rescue.Workload == failure.Workload }) {
			r.begin(failure)
		}
	}
}

// isStranded holds for a workload whose successor fails on a node that was due to go, in a roll that will not get that far.
func (r *recovery) isStranded(w *workloads.Workload) bool {
	switch {
	case r.failure == nil, w.IsAwaited(), r.left.hasFailed(w.Owner):
		return false
	case w.Suspect() == nil:
		return false
	}
	return len(r.homesOf(w)) > 0
}

func (r *recovery) onlyGivesBack() bool { return r.by == byNobody && r.insistsOn == nil }

// homesOf returns the nodes that a workload has lost pods from, and that are still there.
func (r *recovery) homesOf(w *workloads.Workload) (homes []*model.Node) {
	for _, loss := range w.Losses() {
		for _, name := range model.Where(loss.From, r.isOldNamed) {
			if node := r.index.Nodes[name]; !slices.Contains(homes, node) {
				homes = append(homes, node)
			}
		}
	}
	return homes
}

func (r *recovery) begin(failure workloads.Failure) {
	w := failure.Workload
	r.log.Warn(fmt.Sprintf("%s has not recovered from a drain: %s.", w.Owner, failure.Cause))
	w.Claim()
	record := &failedWorkload{owner: w.Owner, cause: failure.Cause}
	if !r.left.hasFailed(w.Owner) {
		r.left.failed = append(r.left.failed, record)
	}
	r.left.addFix(failure.Fix)
	homes := r.homesOf(w)
	r.Run.Report(state.Finding{
		Kind: state.FindingGivenBack, ID: w.Owner.String(), Message: failure.Cause, Fix: failure.Fix,
		Details: strings.Join(each(homes, func(home *model.Node) string { return home.Name }), "\n"),
	})
	r.rescues = append(r.rescues, &rescue{Workload: w, record: record, homes: homes, since: time.Now()})
	r.callOff(func(m *instance) bool {
		return slices.Contains(homes, m.node()) || m.hasPod(func(p *workloads.Pod) bool { return p.Workload == w })
	})
	for _, home := range homes {
		r.uncordon[home.Name] = true
	}
	switch {
	case r.isHalted:
	case len(r.left.failed) >= severalFailures:
		r.stop("several workloads do not work on the new nodes, so the roll has stopped")
	case !r.canGoOnAroundOne():
		r.stop("the roll has stopped")
	}
}

// canGoOnAroundOne is false for the control plane, and for Karpenter and kops, which cannot be told to leave a node alone.
func (r *recovery) canGoOnAroundOne() bool {
	return r.by == byGroups && !slices.ContainsFunc(r.groups, (*group).isLeftToKops)
}

func (r *recovery) stop(why string) {
	r.halt()
	if r.failure == nil {
		r.failure = fault.New(fault.Failed, "%s", why)
	}
}

// halt calls off every drain, so that each node stays as its pods' way back.
func (r *recovery) halt() { r.isHalted = true }

// callOff ends the drains that have begun on some nodes, and has those take pods again.
func (r *recovery) callOff(selects func(*instance) bool) {
	for _, g := range r.groups {
		for _, m := range model.Where(g.running, canBeGivenBack) {
			if !selects(m) {
				continue
			}
			if !m.isSetAside && !r.isHalted {
				r.noteSetAside(1, 1, fmt.Sprintf("node %s was given back", m), "")
			}
			m.isGivenBack, m.cordoned = true, false
			m.setAside()
			if m.nodeName != "" {
				r.uncordon[m.nodeName] = true
			}
		}
	}
}

func canBeGivenBack(m *instance) bool {
	switch {
	case m.isGivenBack:
		return false
	case m.isWarm():
		return false
	}
	return m.isBeingDrained()
}

func (r *recovery) giveBack(now *round) {
	if len(r.uncordon) == 0 {
		return
	}
	names := slices.Sorted(maps.Keys(r.uncordon))
	now.repairs = append(now.repairs, repair{"Uncordoning " + model.Brief(names), each(names, func(name string) request {
		m := r.instanceOf(r.index.Nodes[name])
		return request{
			send: func(ctx context.Context) error {
				if m != nil {
					if err := Reregister(ctx, r.Cloud, r.log, m.group.LoadBalancers, m.ID); err != nil {
						return err
					}
				}
				return r.Kube.ClearRollMarks(ctx, name, true)
			},
			then: func(err error) error {
				if !fault.IsTransient(err) {
					delete(r.uncordon, name)
				}
				return err
			},
		}
	})})
}

// holdsFor says why no drain may begin, or returns "". Where a node has gone before its pods had successors, they come first.
func (r *recovery) holdsFor() string {
	if r.suspect != "" {
		return "a pod of " + r.suspect + " is failing on its new node"
	}
	ledger := r.index.Ledger
	for _, name := range slices.Sorted(slices.Values(ledger.Nodes())) {
		if r.isOldNamed(name) {
			continue
		}
		for _, loss := range ledger.From(name) {
			if !slices.ContainsFunc(loss.From, r.isOldNamed) {
				return fmt.Sprintf("%s has not got back the replica that it had on %s", loss.Workload.Owner, name)
			}
		}
	}
	return ""
}

// waitsFor says what must be over before the roll can end, or returns "".
func (r *recovery) waitsFor() string {
	if len(r.rescues) > 0 {
		return r.rescues[0].Owner.String() + " is moving back to an old node"
	}
	if r.isActive() || r.isSteering() {
		return "nodes are being given back"
	}
	var short []string
	for _, w := range r.index.Ledger.Owing() {
		// A pod may take days to stop, and its node is not going anywhere.
		open := model.Where(w.Losses(), (*workloads.Loss).IsOpen)
		// Whoever is woken by a failure should not also find a replica missing that was about to be back.
		isAlmostBack := len(r.left.failed) > 0 && slices.ContainsFunc(w.Successors(), (*workloads.Pod).IsStarting)
		if isAlmostBack || len(slices.DeleteFunc(open, (*workloads.Loss).IsStoppingSlowly)) > 0 {
			short = append(short, w.Owner.String())
		}
	}
	if len(short) == 0 {
		return ""
	}
	return slices.Min(short) + " has yet to get back a replica that was evicted"
}

// finish is the last act of a roll. If the new nodes are bad, a pod that starts later should find an old one.
func (r *recovery) finish(ctx context.Context) error {
	if len(r.left.failed) >= severalFailures && r.insistsOn == nil {
		var requests []request
		for _, node := range r.index.Nodes {
			switch {
			case r.isNew(node):
				requests = append(requests, r.steering.repel(node.Name, corev1.TaintEffectPreferNoSchedule))
			case !r.isOld(node):
			case node.Tainted:
				requests = append(requests, r.steering.request(node.Name, "", func(ctx context.Context) error { return r.Kube.ClearRollMarks(ctx, node.Name, false) }))
			}
		}
		err := r.Run.Change(ctx, "Having pods prefer the old nodes", roundTimeout, func(ctx context.Context) error { return r.sendAll(ctx, requests) })
		if err != nil {
			return err
		}
	}
	losses := r.index.Ledger.Records(nil)
	if r.failure == nil && r.by != byNobody {
		losses = append(losses, r.index.Ledger.OnProbation()...)
	}
	return r.Run.RecordLosses(losses)
}
