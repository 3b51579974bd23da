package roller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

// stablePeriod is how long the control plane must stay healthy if an etcd cluster is one that no API server can tell us about.
const stablePeriod = time.Minute

const quorumFix = "Repair the machine or etcd member that is named. Until then, terminate no other control-plane machine. " +
	"If its new image or settings are at fault, correct the spec, and resume with --accept-changes. " +
	"A running machine whose Node was deleted registers again when its kubelet is restarted."

// quorumGate opens, in a roll of the control plane, when all of that is healthy, so that it can spare a node.
type quorumGate struct {
	*fleet
	health, hook streak
	move         etcdMove
}

// inHook names a machine that a lifecycle hook keeps running. Its replacement cannot have its etcd volume yet.
func (g *quorumGate) inHook() string {
	for _, group := range g.groups {
		for _, id := range group.Terminating {
			if g.index.ByInstance[id].IsReady() {
				return fmt.Sprintf("%s of %s is still terminating", id, group.Name)
			}
		}
	}
	return ""
}

func (g *quorumGate) ask(ctx context.Context) answer {
	if !g.ofServers {
		return answer{}
	}
	held := g.inHook()
	if heldFor := g.hook.lasts(held != ""); held != "" {
		return answer{wait: held, isMoving: heldFor < model.LongestHook}
	}
	var faults []string
	for _, group := range model.Where(g.groups, func(group *group) bool { return !group.isSuspect() }) {
		faults = append(faults, group.capacity().faults...)
	}
	if len(faults) > 0 {
		return g.close(faults, nil)
	}
	members, err := g.Quorum.Inspect(ctx)
	if err != nil {
		return g.close(nil, err)
	}
	if g.sick = g.firstSick(members); g.sick != nil {
		g.close(nil, nil)
		return answer{wait: model.Brief(members.FaultsBeside(g.sick.Name))}
	}
	if faults := members.Faults(); len(faults) > 0 {
		return g.close(faults, nil)
	}
	healthyFor := g.health.lasts(true)
	if healthyFor < stablePeriod && members.PodOnly {
		return answer{wait: fmt.Sprintf("cannot check one etcd cluster through the API servers; its pods must stay Ready for %s instead", stablePeriod)}
	}
	return g.move.ask(ctx, healthyFor)
}

// isSuspect holds for a group of the control plane in which a machine is to be replaced because it may be bad.
func (g *group) isSuspect() bool {
	isRejected := func(m *instance) bool { return g.fleet.isRejectedServer(m.Instance) }
	return g.fleet.ServersAreSuspect && len(g.stale) > 0 || slices.ContainsFunc(g.stale, isRejected)
}

func (f *fleet) isRejectedServer(instance model.Instance) bool {
	return f.ofServers && slices.Contains(f.Rejected, instance.Digest)
}

// firstSick prefers a group whose etcd member is down, since no other can be spared before it.
func (g *quorumGate) firstSick(members quorum.Report) (sick *group) {
	for _, group := range model.Where(g.groups, (*group).isSuspect) {
		if slices.Contains(members.Groups, group.Name) {
			return group
		}
		if sick == nil && len(group.capacity().faults) > 0 {
			sick = group
		}
	}
	return sick
}

func (g *quorumGate) close(faults []string, err error) answer {
	g.health = streak{}
	g.move.interrupt()
	return answer{wait: model.Brief(faults), stop: err}
}

// serversGate holds the other nodes while the control plane lacks one of its own.
type serversGate struct {
	index     *workloads.Index
	wanted    int
	ofServers bool
	// areSuspect is set where the workers must go back before a control plane that may be sick can.
	areSuspect bool
}

func (g serversGate) ask(context.Context) answer {
	// In the control plane's own roll, a Node may outlast the machine that has just been replaced.
	if g.ofServers || g.areSuspect {
		return answer{}
	}
	var faults []string
	for name, node := range g.index.Servers {
		if !node.Ready {
			faults = append(faults, fmt.Sprintf("control-plane node %s is not Ready", name))
		}
	}
	if len(g.index.Servers) < g.wanted {
		faults = append(faults, fmt.Sprintf("the control plane has %d of %d nodes", len(g.index.Servers), g.wanted))
	}
	slices.Sort(faults)
	return answer{wait: model.Brief(faults)}
}

// criticalPodsGate is the part of kops's validation that concerns every group: the pods that the whole cluster depends on.
type criticalPodsGate struct {
	index  *workloads.Index
	waived []string
	// onlyServers is set where the roll is the cure for what does not work on the workers, as a rollback is.
	onlyServers bool
	// suspects are the control-plane nodes whose pods need not work either.
	suspects func(node string) bool
}

func (g criticalPodsGate) ask(context.Context) answer {
	var faults []string
	for _, p := range g.index.UnreadyCritical {
		if g.concernsAll(p.Pod) {
			faults = append(faults, fmt.Sprintf("critical pod %s is not ready", p))
		}
	}
	slices.Sort(faults)
	return answer{wait: model.Brief(faults)}
}

func (g criticalPodsGate) concernsAll(pod *model.Pod) bool {
	switch {
	case isExcused(pod, g.waived):
		return false
	case g.index.Servers[pod.Node] != nil:
		return !g.suspects(pod.Node)
	case g.onlyServers:
		return false
	// What is pinned to a worker is that worker's concern: in a busy roll, one is always starting.
	case pod.Pinned():
		return false
	case pod.Node == "":
		return true
	case pod.NodeCritical:
		return false
	}
	// Replacing a node that is down is what cures its pods.
	return g.index.Nodes[pod.Node].IsReady()
}

// writersGate stops the roll if someone else has changed what a new node would boot. It looks once a minute, and before each
// control-plane node.
type writersGate struct {
	*fleet
	checkedAt time.Time
}

func (g *writersGate) ask(ctx context.Context) answer {
	if !g.isDue() {
		return answer{}
	}
	if err := g.Run.CheckWriters(ctx); err != nil {
		return answer{stop: err}
	}
	g.checkedAt = time.Now()
	return answer{}
}

func (g *writersGate) isDue() bool {
	if time.Since(g.checkedAt) >= time.Minute {
		return true
	}
	return g.ofServers && !g.checkedAt.After(g.terminatedAt)
}

// serverGate has the program look again before each control-plane machine.
type serverGate struct {
	*fleet
	hasMore   func() bool
	checkedAt time.Time
}

func (g *serverGate) ask(ctx context.Context) answer {
	if g.BeforeServer == nil || !g.ofServers || !g.hasMore() || g.checkedAt.After(g.terminatedAt) || g.isDraining() {
		return answer{}
	}
	if err := g.BeforeServer(ctx); err != nil {
		return answer{stop: err}
	}
	g.checkedAt = time.Now()
	// That may have taken minutes.
	return answer{wait: "the cluster is looked at once more", isMoving: true}
}
