package roller

import (
	"context"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// A gate says whether anything may begin. Drains that have begun go on whatever it says.
type gate struct {
	// ask only reads.
	ask func(context.Context) answer
	// meanwhile, if it is set, is called in each round in which this is the gate that is closed. It does what would open it.
	meanwhile func(context.Context, *round)
	// what is the thing waited for. After timeout, if it is set, the roll fails with fix.
	what    string
	timeout time.Duration
	fix     string
	// watchesAWS has every group read while the gate is closed.
	watchesAWS bool
	// isUnhurried is set for one whose time counts against no gate after it.
	isUnhurried bool

	reason      string
	closedSince time.Time
}

// answer is go if it is empty.
type answer struct {
	wait string
	// isMoving is set if what is waited for has a timeout of its own, or none.
	isMoving bool
	// stop ends the roll, unless it is retryable, and then counts as an outage.
	stop error
}

// listGates is the one list, in the order in which they are asked. Each is open where it does not apply.
func listGates(r *roll, wave firstWave) []*gate {
	f, user := r.fleet, r.user
	resume := func(ctx context.Context, now *round) { r.drains.resume(ctx, now, r.replacer.inTurn()) }
	pause := &pauseGate{user: user, recovering: r.recovery.waitsFor, underWay: r.replacer.underWay}
	critical := criticalPodsGate{index: f.index, waived: f.Waived, onlyServers: f.workersAhead || f.OutdatedAreBad, suspects: f.isSuspectServer}
	canaries := newCanaryGate(f, wave)
	return []*gate{
		{ask: (&writersGate{fleet: f}).ask},
		{what: "the interval", ask: intervalGate{fleet: f, user: user}.ask},
		// This comes before a pause, so that the control plane is left whole.
		{what: "a healthy control plane", timeout: f.readyTimeout() + stablePeriod, fix: quorumFix, watchesAWS: true, ask: (&quorumGate{fleet: f, move: etcdMove{fleet: f}}).ask},
		{
			what: "the current drains, before the pause", timeout: f.readyTimeout() + f.drainTimeout(), fix: diagnoseFix, isUnhurried: true, ask: pause.ask,
			meanwhile: func(ctx context.Context, now *round) {
				if user.finishesDrains {
					resume(ctx, now)
				}
			},
		},
		{what: "a healthy control plane", timeout: f.readyTimeout(), ask: serversGate{index: f.index, wanted: f.servers, ofServers: f.ofServers, areSuspect: f.ServersAreSuspect}.ask},
		{what: "the workloads", isUnhurried: true, ask: func(context.Context) answer { return answer{wait: r.recovery.holdsFor()} }},
		// A critical pod may be waiting for the replacement of a node that is half drained.
		{what: "a healthy cluster", timeout: f.readyTimeout(), ask: critical.ask, meanwhile: resume},
		{what: "your hook", ask: user.askAfterHooks},
		{what: "your gates", isUnhurried: true, ask: user.askGates},
		{what: "the canaries", timeout: canaries.timeout(), fix: canaries.fix, watchesAWS: true, ask: canaries.ask, meanwhile: canaries.meanwhile},
		bakeGate(r, wave),
		{what: "the checks", ask: (&serverGate{fleet: f, hasMore: r.replacer.hasMore}).ask},
	}
}

// isSuspectServer holds for any while the workers go back ahead of the control plane.
func (f *fleet) isSuspectServer(node string) bool {
	if m := f.instanceOf(f.index.Nodes[node]); m != nil && m.stale && f.isRejectedServer(m.Instance) {
		return true
	}
	return f.ServersAreSuspect && (!f.ofServers || f.isOldNamed(node))
}

func bakeGate(r *roll, wave firstWave) *gate {
	f := r.fleet
	if f.Options.Bake.Duration == 0 || f.Operator.Bakes == nil {
		return &gate{ask: func(context.Context) answer { return answer{} }}
	}
	b := &bake{fleet: f, wave: wave, hasMore: r.replacer.hasMore, watched: f.Operator.Bakes.Baked(wave.kind())}
	r.user.bake = b
	return &gate{what: "the bake", timeout: f.readyTimeout(), fix: diagnoseFix, watchesAWS: true, ask: b.ask, meanwhile: b.meanwhile}
}

// gates asks a list of them, and times the waits.
type gates struct {
	list []*gate
	// closed is the one that keeps anything from beginning, if one does.
	closed *gate
}

// ask stops at the first gate that is closed. outage is an error that may pass.
func (gs *gates) ask(ctx context.Context) (stop, outage error) {
	for i, g := range gs.list {
		switch answer := g.ask(ctx); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case fault.IsTransient(answer.stop):
			return nil, answer.stop
		case answer.stop != nil:
			return answer.stop, nil
		case answer.wait != "":
			return gs.waitAt(i, answer), nil
		}
		g.closedSince = time.Time{}
	}
	gs.closed = nil
	return nil, nil
}

func (gs *gates) waitAt(i int, answer answer) (stop error) {
	g := gs.list[i]
	if g.closedSince.IsZero() || answer.isMoving {
		g.closedSince = time.Now()
	}
	gs.closed, g.reason = g, answer.wait
	if g.isUnhurried {
		for _, later := range gs.list[i+1:] {
			later.closedSince = time.Time{}
		}
	}
	if g.timeout == 0 {
		return nil
	}
	if time.Since(g.closedSince) > g.timeout {
		return gaveUp(g.what, g.timeout, g.reason).WithFix("%s", g.fix)
	}
	return nil
}

func (gs *gates) watchAWS() bool { return gs.closed != nil && gs.closed.watchesAWS }

func (gs *gates) postpone(outage time.Duration) {
	if gs.closed != nil {
		gs.closed.closedSince = gs.closed.closedSince.Add(outage)
	}
}

func gaveUp(what string, timeout time.Duration, reason string) *fault.Error {
	return fault.New(fault.Failed, "%w", &orchestrator.TimeoutError{What: what, Timeout: timeout, Missing: reason})
}

// streak times how long something has been healthy without a break.
type streak struct{ since time.Time }

// lasts takes the result of one look, and returns the length of the streak.
func (s *streak) lasts(healthy bool) time.Duration {
	if !healthy {
		s.since = time.Time{}
		return 0
	}
	if s.since.IsZero() {
		s.since = time.Now()
	}
	return time.Since(s.since)
}
