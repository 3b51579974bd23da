package roller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// conflictDelay is how long the API server sleeps whenever two evictions write the status of one budget at once.
const conflictDelay = 500 * time.Millisecond

// evicted is a pod that a round is to evict.
type evicted struct {
	from *instance
	pod  *workloads.Pod
}

// evictRequests has the pods of one budget take turns.
func evictRequests(pods []evicted) []request {
	var queues [][]request
	queueOf := map[*workloads.Budget]int{}
	for _, e := range pods {
		budget := e.from.fleet.index.BudgetOf(e.pod)
		if _, hasQueue := queueOf[budget]; !hasQueue || budget == nil {
			queueOf[budget], queues = len(queues), append(queues, nil)
		}
		queues[queueOf[budget]] = append(queues[queueOf[budget]], evictRequest(e.from, e.pod))
	}
	return each(queues, oneAfterAnother)
}

// oneAfterAnother waits for no call for longer than a conflict costs, so that one which hangs holds up no other.
func oneAfterAnother(requests []request) request {
	errs := make([]error, len(requests))
	return request{
		send: func(ctx context.Context) error {
			var calls sync.WaitGroup
			for i, request := range requests {
				turn, endTurn := context.WithTimeout(ctx, conflictDelay)
				calls.Go(func() {
					defer endTurn()
					errs[i] = request.send(ctx)
				})
				<-turn.Done()
			}
			calls.Wait()
			return nil
		},
		then: func(error) error {
			for i, request := range requests {
				errs[i] = request.then(errs[i])
			}
			return cmp.Or(errs...)
		},
	}
}

// evictRequest keeps a pod's trouble to itself: the others go on, and it is the drain's timeout that ends the retries.
func evictRequest(m *instance, p *workloads.Pod) request {
	drain := m.drain
	return request{
		send: func(ctx context.Context) error { return m.fleet.Kube.EvictPod(ctx, p.Namespace, p.Name, p.UID) },
		then: func(err error) error {
			drain.Evicted(p, err)
			if err == nil {
				reportLosses(m, p)
			}
			if !isLasting(err) || errors.Is(err, model.ErrEvictionRefused) {
				return nil
			}
			m.fleet.index.SetGoing(p, false)
			return failDrains(err, m)
		},
	}
}

// reportLosses is for a pod that has been evicted, if that has cost more than a restart.
func reportLosses(m *instance, p *workloads.Pod) {
	f := m.fleet
	harms := f.index.Harms(p.Pod, cmp.Or(m.node(), &model.Node{}))
	for _, harm := range harms {
		f.Run.Report(state.Finding{Kind: state.FindingForced, ID: harm.Check, Message: fmt.Sprintf("%s was evicted from %s with your consent, although %s.", p, m, harm.Reason)})
	}
	if len(harms) == 0 && workloads.MayEnd(p.Pod) {
		f.Run.Report(state.Finding{Kind: state.FindingForced, ID: eviction.JobsCheck, Message: fmt.Sprintf("%s of %s was evicted from %s before it had ended.", p, p.Owner(), m)})
	}
}
