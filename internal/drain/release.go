package drain

import (
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

// successorsLeft names a workload whose evicted pod has no ready successor yet, and could have.
func (d *Drain) successorsLeft() string {
	node := d.place.Node()
	if node == nil {
		return ""
	}
	if d.rules.IsServer {
		return ""
	}
	for _, loss := range d.index.Ledger.From(node.Name) {
		switch {
		case d.evictions.endsWithNode(loss), d.needsNodeGone(loss.Workload):
		case loss.Workload.IsRefusedPods():
			return fmt.Sprintf("%s is refused pods, as by a quota, and may not try again for 17 minutes. Annotating its ReplicaSet or StatefulSet makes it try now", loss.Workload.Owner)
		default:
			return fmt.Sprintf("the successor of its pod of %s is not ready yet", loss.Workload.Owner)
		}
	}
	return ""
}

// needsNodeGone holds where a successor can start only after the termination. The roll then waits for it before the next node.
func (d *Drain) needsNodeGone(w *workloads.Workload) bool {
	switch {
	case d.evictions.tied[w.Owner]:
		return true
	case !w.HasUnschedulable():
		return false
	case d.rules.keepsRoomFrom(w):
		return true
	// Karpenter has had its time, so its pool is at its limit.
	case d.rules.Room == OnDemand:
		return time.Since(d.evictions.emptiedAt) > noRoomTime
	}
	return false
}

// volumesLeft counts those that are attached, beyond what the pods that stay can account for.
func (d *Drain) volumesLeft() string {
	node := d.place.Node()
	switch {
	case node == nil:
		return ""
	// A kubelet that is gone never says that it has unmounted them.
	case node.Silent:
		return ""
	case time.Since(d.since) > detachTimeout:
		return ""
	}
	left := node.AttachedVolumes
	for _, p := range d.index.PodsOn(node) {
		left -= len(p.Claims)
	}
	if left <= 0 {
		return ""
	}
	return fmt.Sprintf("it still has %s attached", model.Count(left, "volume"))
}

func (d *Drain) connectionsLeft() string {
	if d.place.HasServiceConnections() {
		return "it is still leaving the load balancer of a Service"
	}
	return ""
}

// Look is what has been read live, since the snapshot may lag.
type Look struct {
	Pods []model.Pod
	// Blocked says why the machine must not end now, for a reason other than its pods.
	Blocked string
}

// Objection says why the machine must not end, going by a look, or returns "". It changes nothing, so that the look
// and the termination can be made in one breath.
func (d *Drain) Objection(look Look) string {
	if pod := d.stray(look); pod != nil {
		return "it still runs " + pod.String()
	}
	if look.Blocked != "" {
		return look.Blocked
	}
	// No API server refuses what ends with its node.
	ending := map[*workloads.Budget]int{}
	for pod := range model.Pointers(model.Where(look.Pods, func(pod model.Pod) bool { return pod.Ready })) {
		if !d.evictions.hasReturned(pod) {
			continue
		}
		b, isReleased := d.evictions.budgets[pod.UID]
		if !isReleased {
			return "it still runs " + pod.String()
		}
		if ending[b]++; b != nil && ending[b] > b.Allowed {
			return b.Explain()
		}
	}
	return ""
}

func (d *Drain) stray(look Look) *model.Pod {
	if i := slices.IndexFunc(look.Pods, func(pod model.Pod) bool { return d.evictions.isInTheWay(&pod) }); i >= 0 {
		return &look.Pods[i]
	}
	return nil
}

// Looked reports a look, whether it was asked for by Confirm or has kept a Terminate from being made.
func (d *Drain) Looked(look Look) {
	objection, stray := d.Objection(look), d.stray(look)
	switch {
	case objection == "":
		d.enter(Confirmed)
	case stray != nil && d.index.Pod(stray.UID) != nil:
		d.evictions.keepReturned()
		d.enter(Evicting)
	default:
		d.Unconfirm()
		d.waitsFor, d.askAt = objection, time.Now().Add(RetryAfter)
	}
}

// Unconfirm is for a termination that has not been made. What was confirmed for it is then out of date.
func (d *Drain) Unconfirm() {
	if d.stage == Confirmed {
		d.enter(Confirming)
	}
}
