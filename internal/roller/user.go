package roller

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const (
	// askGatesEvery applies between drains. Each drain also has a question of its own.
	askGatesEvery = 10 * time.Second
	// DefaultGateTimeout is how long a closed gate is waited for.
	DefaultGateTimeout = 30 * time.Minute
)

// user keeps up with the Operator: a pause, the deadline, the answers of --gate and --gate-query, and the hooks of each node.
type user struct {
	*fleet
	// pause is set while nothing may begin. finishesDrains has the engine first finish the nodes that kops had begun.
	pause          *Paused
	finishesDrains bool
	hasMore        bool
	// bake is set where one has been asked for.
	bake       *bake
	afterHooks []*task

	question *task
	askedAt  time.Time
	reply    string
	// closed is the latest answer, to the question that was put at answeredFor.
	closed                  string
	answeredFor, answeredAt time.Time
	closedSince             time.Time
	hasBeenOpen             bool
}

// isPausing is false for a roll that ends with what is under way anyway.
func (u *user) isPausing() bool { return u.pause != nil && u.hasMore }

// update comes before the gates are asked.
func (u *user) update(ctx context.Context, hasMore bool) {
	u.hasMore = hasMore
	u.updateGates(ctx)
	u.runAfterTerminate(ctx)
	for _, g := range u.groups {
		// Counting notices the end of a boot, which the pace must have before the deadline is judged.
		if g.booting > 0 {
			g.capacity()
		}
	}
	u.updatePause(ctx)
}

// updatePause judges the deadline anew in each round, since the node under way may show that the pace is better.
func (u *user) updatePause(ctx context.Context) {
	var was state.PauseCause
	if u.pause != nil {
		if was = u.pause.Cause; was != state.PausedByDeadline {
			return
		}
	}
	u.onlySurged = false
	u.pause = u.duePause(ctx)
	if u.isPausing() && u.pause.Cause != was {
		u.log.Info("Pausing after the current drains, because " + u.pause.Reason + ".")
	}
}

func (u *user) duePause(ctx context.Context) *Paused {
	if u.Operator.PauseRequest != nil {
		if request := u.Operator.PauseRequest(ctx); request != nil {
			return RequestedPause(*request)
		}
	}
	if u.Operator.Deadline != nil {
		if late := u.judgeDeadline(u.Operator.Deadline()); late != nil {
			return late
		}
	}
	return u.gatePause()
}

func (u *user) judgeDeadline(deadline time.Time) *Paused {
	pace := u.Operator.Pace(u.ofServers)
	late := DeadlinePause(deadline, "replacing a node", pace.Boot+pace.Drain)
	if late == nil {
		return nil
	}
	if !slices.ContainsFunc(u.groups, needsOnlyADrain) {
		return late
	}
	if u.onlySurged = pace.Drain <= time.Until(deadline); u.onlySurged {
		return nil
	}
	return late
}

// needsOnlyADrain holds for a group with an instance that has its replacement already.
func needsOnlyADrain(g *group) bool {
	switch {
	// kops cannot be held to those instances.
	case g.byKops:
		return false
	// Its surged instances are its spare capacity, and go last.
	case g.InPlace:
		return false
	case g.isSetAside:
		return false
	}
	return slices.ContainsFunc(g.stale, (*instance).isSurged)
}

// gatePause is a failure once there may be a new node, since the alert may well be its doing.
func (u *user) gatePause() *Paused {
	timeout := cmp.Or(u.Options.GateTimeout.Duration, DefaultGateTimeout)
	switch {
	case u.closed == "":
		return nil
	case !u.hasMore:
		return nil
	// Its answer may yet open the gate.
	case u.question != nil:
		return nil
	case time.Since(u.closedSince) < timeout:
		return nil
	}
	pause := GatePause(timeout, u.closed)
	if u.hasBeenOpen || u.Operator.HasReplacedAny() {
		pause.IsFailure, pause.Fix = true, "Find out whether the new nodes are the cause. If so, `kops-safe-upgrade rollback` takes the workers back, and with --control-plane the rest too."
	}
	return pause
}

func (u *user) updateGates(ctx context.Context) {
	if u.question != nil && u.question.isDone() {
		u.collectAnswer()
	}
	if !u.asksGates() {
		return
	}
	if time.Since(u.answeredAt) >= askGatesEvery {
		u.putQuestion(ctx)
	}
}

func (u *user) asksGates() bool { return u.Operator.Gates != nil && u.hasMore }

func (u *user) putQuestion(ctx context.Context) {
	if u.question != nil {
		return
	}
	u.askedAt = time.Now()
	u.question = u.startTask(ctx, func(ctx context.Context) error {
		u.reply = u.Operator.Gates(ctx)
		return nil
	})
}

func (u *user) collectAnswer() {
	wasClosed := u.closed != ""
	u.question, u.closed, u.answeredFor, u.answeredAt = nil, u.reply, u.askedAt, time.Now()
	u.hasBeenOpen = u.hasBeenOpen || u.closed == ""
	switch isClosed := u.closed != ""; {
	case isClosed == wasClosed:
	case isClosed:
		u.closedSince = time.Now()
		u.bake.restart()
		u.Operator.GateClosed(u.closed)
	default:
		u.log.Info("Your gates are open again.")
	}
}

// askGates holds the roll while one of the user's gates is closed.
func (u *user) askGates(context.Context) answer {
	switch {
	case !u.asksGates():
		return answer{}
	case u.answeredAt.IsZero():
		return answer{wait: "they are being checked"}
	}
	return answer{wait: u.closed}
}

// clears takes a drain that has been admitted through the user's gates and hook. It may take the drain back instead, since its
// node has not been touched.
func (u *user) clears(ctx context.Context, m *instance) bool {
	hasGates, hasHook := u.Operator.Gates != nil, u.Operator.BeforeDrain != nil
	switch d := m.drain; {
	case !hasGates && !hasHook:
		return true
	case d.hook != nil:
		return u.hasHookPassed(m)
	case u.forbidsDrains():
		m.endDrain()
	// Only a question that was put after the drain was admitted counts.
	case hasGates && u.answeredFor.Before(d.admitted):
		u.putQuestion(ctx)
	case hasHook:
		instance := m.reference()
		d.hook = u.startTask(ctx, func(ctx context.Context) error { return u.Operator.BeforeDrain(ctx, instance) })
	default:
		return true
	}
	return false
}

func (u *user) hasHookPassed(m *instance) bool {
	hook := m.drain.hook
	if !hook.isDone() {
		return false
	}
	if hook.err != nil {
		m.endDrain()
		u.fail(hook.err)
	}
	return hook.err == nil
}

func (u *user) forbidsDrains() bool {
	switch {
	case u.failure != nil:
		return true
	case u.closed != "":
		return true
	}
	return u.pause != nil && !u.finishesDrains
}

func (u *user) runAfterTerminate(ctx context.Context) {
	for _, m := range u.ended {
		if instance := m.reference(); u.Operator.AfterTerminate != nil {
			u.afterHooks = append(u.afterHooks, u.startTask(ctx, func(ctx context.Context) error { return u.Operator.AfterTerminate(ctx, instance) }))
		}
	}
	u.ended = nil
	u.afterHooks = slices.DeleteFunc(u.afterHooks, func(hook *task) bool {
		if !hook.isDone() {
			return false
		}
		if hook.err != nil {
			u.fail(hook.err)
		}
		return true
	})
}

func (u *user) hasAfterHooks() bool {
	return u.Operator.AfterTerminate != nil && len(u.ended)+len(u.afterHooks) > 0
}

// askAfterHooks keeps a drain from beginning until the hooks of the last have succeeded.
func (u *user) askAfterHooks(context.Context) answer {
	if u.hasAfterHooks() {
		return answer{wait: "after-terminate is running"}
	}
	return answer{}
}
