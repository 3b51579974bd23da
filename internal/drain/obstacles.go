package drain

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

const (
	// blockedTime is how long a budget that can never allow an eviction is given to change.
	blockedTime = time.Minute
	// operatorTime multiplies --drain-timeout for a pod that its operator moves. Zalando's takes up to 20 minutes.
	operatorTime = 2

	drainFix = "Let those pods move, or allow more time with --drain-timeout."
)

// Irreplaceable is the obstacle of a node that holds what cannot be made again, and will not end by itself. It is nil if
// there is none, or if the user has agreed to the loss.
func Irreplaceable(node *model.Node, index *workloads.Index, consent eviction.Consent) *Obstacle {
	return harmOn(node, index, consent, false)
}

// Unfinished is the same for what will end by itself, such as a Job that cannot retry.
func Unfinished(node *model.Node, index *workloads.Index, consent eviction.Consent) *Obstacle {
	return harmOn(node, index, consent, true)
}

// Harm is either of those, for a replacer that cannot be told to leave one node alone.
func Harm(node *model.Node, index *workloads.Index, consent eviction.Consent) *Obstacle {
	return cmp.Or(Irreplaceable(node, index, consent), Unfinished(node, index, consent))
}

func harmOn(node *model.Node, index *workloads.Index, consent eviction.Consent, passes bool) *Obstacle {
	var withheld []*eviction.Harm
	for _, p := range index.PodsOn(node) {
		harms := model.Where(index.Harms(p.Pod, node), func(harm eviction.Harm) bool { return harm.Passes == passes })
		if harm := consent.Withheld(harms); harm != nil {
			withheld = append(withheld, harm)
		}
	}
	if len(withheld) == 0 {
		return nil
	}
	first := slices.MinFunc(withheld, func(a, b *eviction.Harm) int { return strings.Compare(a.Reason, b.Reason) })
	return &Obstacle{Reason: first.Reason, Fix: consent.Fix(first), Passes: passes}
}

// obstacle is why the evictions are given up, or nil if they go on.
func (e *evictions) obstacle(node *model.Node) *Obstacle {
	if e.index.AnyOn(node, (*workloads.Pod).IsStoppingSlowly) {
		e.since = time.Now()
	}
	if e.index.AnyOn(node, func(p *workloads.Pod) bool { return e.attempts[p.UID].awaited }) {
		e.awaited = min(time.Since(e.began), e.rules.JobTimeout)
	}
	switch hasLatePod := e.index.AnyOn(node, e.isLate); {
	case hasLatePod && e.hasTimedOut():
		return e.overdue(node)
	case e.onlyWaits:
		return nil
	case hasLatePod:
		return e.blockedForGood(node)
	case time.Since(e.began) >= e.rules.JobTimeout:
		return Unfinished(node, e.index, e.rules.Consent)
	}
	return e.blockedForGood(node)
}

func (e *evictions) timeout() time.Duration {
	if e.byOperator {
		return e.rules.Timeout * operatorTime
	}
	return e.rules.Timeout
}

// hasTimedOut leaves out the time that a pod was given to end. A timeout of zero is none.
func (e *evictions) hasTimedOut() bool {
	if e.timeout() <= 0 {
		return false
	}
	return min(time.Since(e.since), time.Since(e.began)-e.awaited) > e.timeout()
}

func (e *evictions) overdue(node *model.Node) *Obstacle {
	for _, p := range e.index.PodsOn(node).Sorted() {
		// The other pods would only say the same again. One that is held may not have been asked for in a long time.
		if refusal := e.attempts[p.UID].refusal; errors.Is(refusal, model.ErrEvictionUnchecked) && e.index.HeldBy(p) == nil {
			return &Obstacle{Reason: fmt.Sprintf("after %s %s", e.timeout(), refusal), Fix: "Get that webhook running, or have it leave evictions alone.", Guards: e.guards(node)}
		}
	}
	return &Obstacle{Reason: fmt.Sprintf("after %s it still runs %s", e.timeout(), e.podsLeft()), Fix: e.fix(node), Guards: e.guards(node)}
}

// isLate holds for a pod that should have left by the timeout.
func (e *evictions) isLate(p *workloads.Pod) bool { return p.Terminating() || e.harmOf(p) == nil }

// blockedForGood spares the wait for a budget that nothing is going to lift, unless the user has said that something will.
func (e *evictions) blockedForGood(node *model.Node) *Obstacle {
	if time.Since(e.began) <= blockedTime {
		return nil
	}
	if e.byOperator {
		return nil
	}
	if slices.Contains(e.rules.Consent.Skipped, eviction.BudgetsCheck) {
		return nil
	}
	for _, p := range e.index.PodsOn(node).Sorted() {
		switch b, isBudget := e.index.HeldBy(p).(*workloads.Budget); {
		case !isBudget:
		case time.Since(b.Since) <= blockedTime:
		case eviction.Judge(p.Pod, b.PDB) == eviction.Never:
			return &Obstacle{
				Reason: fmt.Sprintf("it runs %s, and %s", p, b.Explain()), Guards: []workloads.Guard{b},
				Fix: fmt.Sprintf("Add a replica, or relax the budget: `kubectl edit pdb -n %s %s`.", model.ShellQuote(b.Namespace), model.ShellQuote(b.Name)),
			}
		}
	}
	return nil
}

func (e *evictions) fix(node *model.Node) string {
	for _, p := range e.index.PodsOn(node).Sorted() {
		b := e.index.BudgetOf(p)
		if b == nil {
			continue
		}
		switch eviction.Judge(p.Pod, b.PDB) {
		case eviction.Allowed:
		case eviction.Unhealthy:
			return "Get those pods ready, or set the budget's unhealthyPodEvictionPolicy: `" + b.AllowUnhealthyEvictions() + "`."
		case eviction.UntilItsOperatorActs:
			return "Find out why the operator behind the budget " + b.String() + " does not move its pod, or allow more time with --drain-timeout."
		default:
			return "Let those pods move, relax the budget " + b.String() + ", or allow more time with --drain-timeout."
		}
	}
	return drainFix
}

// guards returns those that keep the node's pods from being evicted now.
func (e *evictions) guards(node *model.Node) (guards []workloads.Guard) {
	for _, p := range e.index.PodsOn(node) {
		if guard := e.index.HeldBy(p); guard != nil {
			guards = append(guards, guard)
		}
	}
	return guards
}

// podsLeft names the node's pods, and why each is still there. Those that are held come first.
func (e *evictions) podsLeft() string {
	var held, slow []string
	for _, p := range e.index.PodsOn(e.place.Node()).Sorted() {
		switch why := e.whyHeld(p); {
		case p.Pinned():
		case p.Terminating() || e.attempts[p.UID].granted:
			slow = append(slow, p.String()+" (terminating)")
		case why != "":
			held = append(held, fmt.Sprintf("%s (%s)", p, why))
		default:
			slow = append(slow, p.String())
		}
	}
	return model.Brief(slices.Concat(held, slow))
}

func (e *evictions) whyHeld(p *workloads.Pod) string {
	attempt, guard := e.attempts[p.UID], e.index.HeldBy(p)
	switch {
	case e.harmOf(p) != nil:
		return "it cannot be made again"
	case attempt.awaited:
		return "it is given --job-timeout to end"
	case e.hasReturned(p.Pod):
		return "it tolerates the cordon, and came back"
	case guard != nil && !errors.Is(attempt.refusal, model.ErrEvictionDenied):
		return guard.Explain()
	case attempt.refusal != nil:
		return attempt.refusal.Error()
	}
	return ""
}
