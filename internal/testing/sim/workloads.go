package sim

import (
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
)

// noticeTime is how long the engine may take to learn that a group has lost a node or been resized.
const noticeTime = 20 * time.Second

// workloads are the cluster's pods. They are simulated from when a test deploys some, or a snapshot first looks.
type workloads struct {
	pods    *podsim.Cluster
	desired map[*group]int
	// disturbed is when each group last lost a node without a drain, or was resized.
	disturbed map[*group]time.Time
	hasAgent  bool
}

// agent is the DaemonSet that Knobs.BrokenDaemonSet breaks.
const agent = "agent"

func (w *World) pods() *podsim.Cluster {
	if w.workloads.pods == nil {
		w.workloads = workloads{pods: podsim.New(), desired: map[*group]int{}, disturbed: map[*group]time.Time{}}
	}
	w.advanceWorkloads()
	return w.workloads.pods
}

// Pods is the part of the cluster that runs them. Call it under Do.
func (w *World) Pods() *podsim.Cluster { return w.pods() }

// Deploy starts workloads, whose availability is watched from then on. Call it under Do.
func (w *World) Deploy(apps ...podsim.App) {
	for _, app := range apps {
		w.pods().Deploy(app)
	}
}

// advanceWorkloads brings the pods' view of the nodes up to date, whoever has changed them.
func (w *World) advanceWorkloads() {
	pods := w.workloads.pods
	if pods == nil {
		return
	}
	pods.Advance()
	for _, i := range w.instances {
		if i.node == nil {
			// Its Node may have been deleted.
			pods.RemoveNode("node-" + i.id)
			continue
		}
		was, known := pods.Node(i.node.Name)
		if !i.terminated {
			if !known || marksOf(was) != marksOf(*i.node) || was.Repels != i.node.Repels {
				pods.SetNode(*i.node, "")
			}
			w.runPinnedPods(i, !known)
		} else if known {
			pods.RemoveNode(i.node.Name)
			if !i.drained {
				w.workloads.disturbed[i.group] = time.Now()
			}
		}
	}
	for _, g := range w.groups {
		if was, known := w.workloads.desired[g]; known && was != g.desired {
			w.workloads.disturbed[g] = time.Now()
		}
		w.workloads.desired[g] = g.desired
	}
	for _, text := range pods.Breaches {
		w.breach("%s", text)
	}
}

// marksOf has all of a Node that changes.
func marksOf(n model.Node) [7]bool {
	return [...]bool{n.Ready, n.Cordoned, n.Draining, n.Tainted, n.NeedsUpdate, n.ScaleDownHeld, n.ScaleDownDisabled}
}

func (w *World) runPinnedPods(i *instance, isNew bool) {
	if isNew {
		for _, pod := range staticPods(i) {
			w.workloads.pods.SetPinned(pod)
		}
	}
	broken := w.Knobs.BrokenDaemonSet
	if broken != nil && !w.workloads.hasAgent {
		w.workloads.hasAgent = true
		w.workloads.pods.Declare(agent)
	}
	if w.workloads.hasAgent && !i.node.ServesAPI {
		w.workloads.pods.SetPinned(model.Pod{
			Namespace: podsim.Namespace, Name: agent + "-" + i.id, Node: i.node.Name, Controller: model.KindDaemonSet, Workload: agent,
			Ready: broken == nil || !broken(*i.node),
		})
	}
}

func staticPods(i *instance) (pods []model.Pod) {
	for _, component := range i.group.StaticPods() {
		pods = append(pods, model.Pod{
			Namespace: "kube-system", Name: component + "-" + i.node.Name, Node: i.node.Name, Labels: map[string]string{"k8s-app": component},
			Static: true, Version: i.node.Kubelet, Ready: true,
		})
	}
	return pods
}

// watchCapacity runs when the engine has cordoned a node.
func (w *World) watchCapacity(g *group) {
	pods := w.pods()
	serving := slices.DeleteFunc(w.live(g), func(i *instance) bool { return i.node == nil || !pods.Serves(i.node.Name) })
	wanted := g.desired
	if w.Knobs.NoSurge {
		wanted--
	}
	if g.Role == model.Worker && !g.Karpenter && len(serving) < wanted && time.Since(w.workloads.disturbed[g]) > noticeTime {
		w.breach("capacity: a cordon left %s with %d of %d nodes", g.Name, len(serving), g.desired)
	}
}
