package drain

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

const (
	// maxReturns is how often pods of one workload are evicted after they have come back to a cordoned node.
	maxReturns = 3
	// noRoomTime is how long an autoscaler is given to find room for a pod of a group that may not surge.
	noRoomTime = 2 * time.Minute
)

// evictions is the state of a drain's Evicting stage.
type evictions struct {
	rules Rules
	index *workloads.Index
	place Surroundings

	// began is the time of the first look. The timeout runs from since, which a long grace period moves on.
	began, since, emptiedAt time.Time
	// original has the UIDs of the pods that were there at first. returns has each workload that has been evicted
	// from the node, and how many of its later pods have.
	original map[string]bool
	returns  map[model.Owner]int
	// tied has the workloads that have had a pod evicted which could run nowhere but here.
	tied     map[model.Owner]bool
	attempts map[string]attempt
	// released has the pods that are to end with the node, and budgets the budget of each.
	released []*workloads.Pod
	budgets  map[string]*workloads.Budget
	// onlyWaits is set while the node has pods, and all of them are terminating.
	onlyWaits bool
	// awaited is how long pods have been given to end by themselves. That and byOperator lengthen the timeout.
	awaited    time.Duration
	byOperator bool
	// resumed is set if an earlier process began the drain, so that returns is not complete.
	resumed bool
}

// attempt is how the eviction of one pod stands.
type attempt struct {
	// awaited is set while it is given time to end.
	awaited, granted bool
	// inDoubt is set once a request has gone unanswered. A later refusal then does not show that the pod is staying.
	inDoubt bool
	refusal error
	retryAt time.Time
}

func newEvictions(rules Rules, index *workloads.Index, place Surroundings) *evictions {
	return &evictions{
		rules: rules, index: index, place: place, resumed: place.Node().IsDraining(),
		returns: map[model.Owner]int{}, tied: map[model.Owner]bool{}, attempts: map[string]attempt{},
		budgets: map[string]*workloads.Budget{},
	}
}

// hasReturned holds for the successor of an evicted pod that no cordon keeps away. It ends with the node.
func (e *evictions) hasReturned(pod *model.Pod) bool {
	switch returns, wasEvicted := e.returns[pod.Owner()]; {
	case !wasEvicted:
		return false
	case e.original[pod.UID]:
		return false
	case !pod.HasSuccessor():
		return false
	case pod.ToleratesCordon:
		return true
	default:
		return returns >= maxReturns
	}
}

// isInTheWay reports whether the drain waits for the pod to be gone.
func (e *evictions) isInTheWay(pod *model.Pod) bool {
	if pod.Pinned() {
		return false
	}
	if !pod.Terminating() {
		return !e.hasReturned(pod)
	}
	// A node whose kubelet or runtime is gone never finishes deleting a pod.
	if e.place.Node().IsNotReady() {
		return pod.IsWithinGrace()
	}
	return true
}

// next picks the pods that may go now, and reports whether the node is empty.
func (e *evictions) next() (step Step, isEmpty bool) {
	node := e.place.Node()
	if node == nil {
		return step, true
	}
	e.start(node)
	var due []*workloads.Pod
	if e.mayHaveChanged(node) {
		var going int
		due, going = e.survey(node)
		e.onlyWaits = len(due) == 0 && going > 0
		if len(due)+going == 0 && e.canSpareReturned() {
			e.emptiedAt = time.Now()
			return step, true
		}
	}
	if len(due) > 0 {
		if obstacle := Irreplaceable(node, e.index, e.rules.Consent); obstacle != nil {
			return setAside(*obstacle), false
		}
	}
	if obstacle := e.obstacle(node); obstacle != nil {
		return setAside(*obstacle), false
	}
	return e.pick(node, due), false
}

// mayHaveChanged spares a look at each pod of a node whose pods are only stopping.
func (e *evictions) mayHaveChanged(node *model.Node) bool {
	switch {
	case !e.onlyWaits:
		return true
	// There, it is time that ends the wait for a pod.
	case !node.Ready:
		return true
	}
	return e.index.Changed[node.Name]
}

func (e *evictions) start(node *model.Node) {
	// The time since the node was last empty has gone on other stages.
	if !e.emptiedAt.IsZero() {
		e.since, e.emptiedAt = e.since.Add(time.Since(e.emptiedAt)), time.Time{}
	}
	if e.original != nil {
		return
	}
	e.original, e.began, e.since = map[string]bool{}, time.Now(), time.Now()
	for uid := range e.index.PodsOn(node) {
		e.original[uid] = true
	}
}

// survey returns the pods that have yet to be evicted, and counts those that are on their way.
func (e *evictions) survey(node *model.Node) (due []*workloads.Pod, going int) {
	for _, p := range e.index.PodsOn(node) {
		switch {
		case p.Terminating():
			if e.isInTheWay(p.Pod) {
				going++
			}
		// One that we have evicted is waited for, even before the watch shows it terminating.
		case e.attempts[p.UID].granted:
			going++
		case e.isInTheWay(p.Pod):
			due = append(due, p)
		}
	}
	return due, going
}

func (e *evictions) pick(node *model.Node, due []*workloads.Pod) (step Step) {
	slices.SortFunc(due, workloads.ByName)
	for _, p := range due {
		if e.isAwaited(p, &step) {
			continue
		}
		if !e.mayEvict(p) {
			continue
		}
		step.Action, step.Pods = Evict, append(step.Pods, p)
		if placement.IsTiedTo(node, p.Pod, e.index.Volumes) {
			e.tied[p.Owner()] = true
		}
		e.index.SetGoing(p, true)
	}
	return step
}

// isAwaited reports whether the pod is left to end by itself for now.
func (e *evictions) isAwaited(p *workloads.Pod, step *Step) bool {
	if !workloads.MayEnd(p.Pod) {
		return false
	}
	attempt, isKnown := e.attempts[p.UID]
	mustStay := e.harmOf(p) != nil
	inTime := mustStay || time.Since(e.began) < e.rules.JobTimeout
	switch {
	case isKnown && inTime == attempt.awaited:
	case mustStay:
		step.Remarks = append(step.Remarks, fmt.Sprintf("Waiting for pod %s to end on %s, since it cannot be made again.", p, p.Node))
	case inTime:
		step.Remarks = append(step.Remarks, fmt.Sprintf("Waiting up to %s for pod %s to end on %s.", e.rules.JobTimeout, p, p.Node))
	default:
		step.Remarks = append(step.Remarks, fmt.Sprintf("Pod %s has not ended within --job-timeout %s, and is evicted.", p, e.rules.JobTimeout))
	}
	attempt.awaited = inTime
	e.attempts[p.UID] = attempt
	return inTime
}

func (e *evictions) harmOf(p *workloads.Pod) *eviction.Harm {
	return e.rules.Consent.Withheld(e.index.Harms(p.Pod, e.place.Node()))
}

func (e *evictions) mayEvict(p *workloads.Pod) bool {
	if e.place.IsHeld() {
		return false
	}
	if time.Now().Before(e.attempts[p.UID].retryAt) {
		return false
	}
	switch held := e.index.HeldBy(p).(type) {
	case nil:
		return true
	case *workloads.Budget:
		if eviction.IsOperators(held.PDB, p.Pod) {
			e.byOperator = true
		}
		// Its operator may be waiting to see an attempt. The API server does the refusing.
		switch eviction.Judge(p.Pod, held.PDB) {
		case eviction.Never, eviction.UntilItsOperatorActs:
			return true
		}
	case workloads.Successor:
		// No proof can come before the node has gone, so its budget or its strategy is the limit.
		return p.Ready && e.waitsForReplacement(held.Workload)
	case *workloads.Workload:
		return e.mayTakeAnother(held)
	}
	return false
}

// mayTakeAnother is for a workload that is short already, and whose successors wait for this node to go.
func (e *evictions) mayTakeAnother(w *workloads.Workload) bool {
	switch {
	case !e.waitsForReplacement(w):
		return false
	case e.rules.IsOnlyOne:
		return true
	case w.Ready() <= 1:
		return false
	}
	// An autoscaler has its time first.
	return time.Since(e.began) > noRoomTime
}

// waitsForReplacement holds where the successor of a pod from this node can be waiting only for the node to go.
func (e *evictions) waitsForReplacement(w *workloads.Workload) bool {
	switch _, wasEvicted := e.returns[w.Owner]; {
	case !e.rules.keepsRoomFrom(w):
		return false
	case !wasEvicted && !e.resumed:
		return false
	case !w.OnlyLacksRoom():
		return false
	}
	return !e.place.IsArriving()
}

func (e *evictions) note(p *workloads.Pod, answer error) {
	attempt := e.attempts[p.UID]
	attempt.granted, attempt.refusal, attempt.retryAt = answer == nil, answer, time.Now().Add(RetryAfter)
	if errors.Is(answer, model.ErrEvictionDenied) {
		e.byOperator = true
	}
	if errors.Is(answer, model.ErrEvictionRefused) {
		e.attempts[p.UID] = attempt
		e.index.SetGoing(p, attempt.inDoubt)
		return
	}
	if answer != nil {
		attempt.inDoubt = true
	}
	e.attempts[p.UID] = attempt
	returns := e.returns[p.Owner()]
	if !e.original[p.UID] {
		returns++
	}
	e.returns[p.Owner()] = returns
}

// canSpareReturned reports whether their budgets and workloads can spare all the pods that will end with the node.
func (e *evictions) canSpareReturned() bool {
	for guard, pods := range (workloads.Demand{}).Add(e.index, e.place.Node()) {
		if _, isWorkload := guard.(*workloads.Workload); isWorkload && e.rules.IsOnlyOne {
			pods = min(pods, guard.Slack())
		}
		if guard.Room() < pods {
			return false
		}
	}
	return true
}

// releaseReturned counts those pods as lost, if they can be spared, so that no other drain takes their peers meanwhile.
func (e *evictions) releaseReturned() bool {
	if !e.canSpareReturned() {
		return false
	}
	for _, p := range e.index.PodsOn(e.place.Node()) {
		switch {
		case !e.hasReturned(p.Pod):
		case p.IsGoing():
		case p.Ready:
			e.released, e.budgets[p.UID] = append(e.released, p), e.index.BudgetOf(p)
			e.index.SetGoing(p, true)
		}
	}
	return true
}

func (e *evictions) keepReturned() {
	for _, p := range e.released {
		e.index.SetGoing(p, false)
	}
	e.released = nil
	clear(e.budgets)
}

func (e *evictions) endsWithNode(loss *workloads.Loss) bool {
	return slices.ContainsFunc(e.released, func(p *workloads.Pod) bool { return p.Workload == loss.Workload })
}
