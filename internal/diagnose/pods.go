package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	// At each look, logs and events are read for this many kinds of failure, and for this long.
	maxCriticalFailures, maxOtherFailures = 8, 3
	podReadsTimeout                       = 20 * time.Second
	// startThreshold is how long a pod that neither crashes nor reports an error is left alone.
	startThreshold = 20 * time.Second
	// An unknown failure is named once it has outlasted what a healthy boot shows.
	crashThreshold, stallThreshold = 45 * time.Second, 5 * time.Minute
	// controlPlaneStartTime is how long the pods of a new control-plane node may crash while its etcd member catches up.
	controlPlaneStartTime = 4 * time.Minute
)

// failingPods are the pods of one workload that fail in one way, the longest-failing first.
type failingPods []model.Pod

func (s failingPods) nodes() []string {
	var nodes []string
	for _, pod := range s {
		if pod.Node != "" {
			nodes = append(nodes, pod.Node)
		}
	}
	return nodes
}

// reportsError tells a container that fails from one that may only be slow.
func reportsError(pod model.Pod) bool {
	c := pod.Failing
	return c.Crashed || !c.Running && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, c.Reason)
}

// rank puts causes before their effects: what a node runs from files, then its network agent, then the rest.
func rank(pod model.Pod) int {
	layer := 3
	switch {
	case pod.Static:
		layer = 0
	case isNodeAgent(pod):
		layer = 1
	case pod.Critical:
		layer = 2
	}
	if reportsError(pod) {
		return 2 * layer
	}
	return 2*layer + 1
}

func isNodeAgent(pod model.Pod) bool { return pod.Controller == "DaemonSet" && pod.HostNetwork }

// networkAgents are the DaemonSets without which no other pod on a node starts.
var networkAgents = []string{"calico-node", "canal", "cilium", "aws-node", "kube-flannel-ds", "kube-flannel", "kube-router", "kindnet", "weave-net"}

func (e *exam) groupFailingPods() []failingPods {
	type kind struct {
		namespace, workload, container, image string
		rank                                  int
	}
	byKind := map[kind]failingPods{}
	for _, pod := range e.pods {
		waitsForNode := pod.Node == "" && pod.Critical
		if pod.Ready || !pod.DeleteBy.IsZero() || !waitsForNode && !e.isLive(pod.Node) {
			continue
		}
		if reportsError(pod) || e.lasted(pod.Since, startThreshold) {
			k := kind{pod.Namespace, pod.Workload, pod.Failing.Name, pod.Failing.Image, rank(pod)}
			byKind[k] = append(byKind[k], pod)
		}
	}
	order := func(a, b model.Pod) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.Since.Compare(b.Since), cmp.Compare(a.String(), b.String()))
	}
	for _, s := range byKind {
		slices.SortFunc(s, order)
	}
	return slices.SortedFunc(maps.Values(byKind), func(a, b failingPods) int { return order(a[0], b[0]) })
}

// findFailingPods reads about one pod of each kind of failure, unless a cause found before accounts for it.
func (e *exam) findFailingPods(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, podReadsTimeout)
	defer cancel()
	readsLeft := map[bool]int{true: maxCriticalFailures, false: maxOtherFailures}
	effects, unread := map[string][]string{}, 0
	for _, all := range e.groupFailingPods() {
		var s failingPods
		for _, pod := range all {
			if cause, found := e.explained[pod.Node]; !found || cause.onlyStarts && !pod.Pending {
				s = append(s, pod)
			} else if !pod.Static {
				effects[cause.key] = append(effects[cause.key], pod.String())
			}
		}
		switch {
		case len(s) == 0:
		case !s[0].Critical && !isNodeAgent(s[0]) && !reportsError(s[0]) && !e.lasted(s[0].Since, stallThreshold):
			// Applications take their time, and a roll is not waiting for this one.
		case readsLeft[s[0].Critical] == 0:
			unread += len(s)
		default:
			readsLeft[s[0].Critical]--
			e.diagnosePods(ctx, s)
		}
	}
	for key, pods := range effects {
		if f := e.finding(key); f != nil {
			f.Evidence = append(f.Evidence, fmt.Sprintf("held up by this, on the same nodes: %s (%s)", model.Count(len(pods), "pod"), model.Brief(pods)))
		}
	}
	if unread > 0 {
		e.notes = append(e.notes, fmt.Sprintf("Not seen: the logs and events of %s that also fail.", model.Count(unread, "pod")))
	}
}

func (e *exam) diagnosePods(ctx context.Context, s failingPods) {
	pod := s[0]
	seen := e.readPodText(ctx, pod)
	since := pod.Since
	m, known := matchSignature(inPod, seen.all(), pod)
	if !known || m.fixedByRestart || !m.fatal && pod.Failing.Crashed {
		// A lost API makes controllers hang and crash, and they need time to recover when it is back.
		since = latest(since, e.apiUpSince())
	}
	if !known {
		m = e.unknownFailure(s)
	}

	// What is still within its threshold explains its effects too, or they would be named in its place.
	key := ""
	if e.lasted(since, m.threshold) && (pod.Critical || !m.fixedByRestart) {
		subject, finding := m.finding(e.placeholders(s)...)
		finding.Nodes, finding.Evidence = s.nodes(), e.evidence(s, seen, m.line)
		finding.Fatal = finding.Fatal && pod.Critical
		if m.fixedByRestart && slices.Contains([]model.Kind{model.KindReplicaSet, model.KindDaemonSet, model.KindStatefulSet}, pod.Controller) {
			finding.Cure = &model.Cure{RestartPod: &model.PodToRestart{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}}
		}
		key = e.add(subject, finding)
	}
	wholeNode := slices.Contains(networkAgents, pod.Workload) && isNodeAgent(pod) || m.id == model.FindingWorkerTooNew ||
		pod.Static && known && key != ""
	if wholeNode {
		for _, node := range s.nodes() {
			e.explained[node] = nodeCause{key: key, onlyStarts: pod.Failing.Running && !pod.Static}
		}
	}
}

// unknownFailure stands in for a signature.
func (e *exam) unknownFailure(s failingPods) match {
	pod := s[0]
	m := match{signature: signature{
		id: "pod-failing", subject: "{workload}", pattern: anything, threshold: stallThreshold,
		message: "{workload} fails {where}, for a reason that this tool does not know: {trouble}.",
		fix:     "Start from its log and its events: {logs} and {describe}.",
	}}
	node := e.node[pod.Node]
	switch {
	case pod.Node == "":
		m.id, m.message, m.fix = "pod-unschedulable", "No node can take {workload}.", "Make room, or relax its constraints: {describe}."
	case node.ServesAPI && !e.lasted(node.Created, controlPlaneStartTime) && pod.HostNetwork:
	case reportsError(pod) && (!pod.Failing.Crashed || pod.Failing.Restarts >= 3):
		m.threshold = crashThreshold
	}
	return m
}

var anything = pattern(``)
