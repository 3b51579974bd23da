package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	// skewThreshold outlasts the moment in which any new kubelet has not yet read the Services.
	skewThreshold = 20 * time.Second
	// unfinishedUpgradeThreshold is how long a control plane can be ahead of every worker before that is no longer an upgrade under way.
	unfinishedUpgradeThreshold = 24 * time.Hour
)

// oldestAPIServer goes by the API servers' images or, where their pods are not to be seen, by their nodes' kubelets.
func (e *exam) oldestAPIServer() (oldest model.Version, node string) {
	versions := map[string]model.Version{}
	for _, n := range e.nodes {
		if n.ServesAPI && !n.Silent {
			versions[n.Name] = n.Kubelet
		}
	}
	for _, pod := range e.apiServers() {
		if !pod.Version.IsZero() {
			versions[pod.Node] = pod.Version
		}
	}
	for _, n := range e.nodes {
		if v := versions[n.Name]; !v.IsZero() && (oldest.IsZero() || v.Before(oldest)) {
			oldest, node = v, n.Name
		}
	}
	return oldest, node
}

func (e *exam) findSkew() {
	api, apiNode := e.oldestAPIServer()
	workers := model.Where(e.nodes, func(n model.Node) bool { return !n.ServesAPI && !n.Silent && !n.Kubelet.IsZero() })
	if !api.IsZero() && len(workers) > 0 {
		e.findTooNew(workers, api, apiNode)
		e.findLeftBehind(workers, api)
	}
}

func (e *exam) findTooNew(workers []model.Node, api model.Version, apiNode string) {
	ahead := model.Where(workers, func(n model.Node) bool { return n.Kubelet.Minor > api.Minor })
	if len(ahead) == 0 {
		return
	}
	newest := slices.MaxFunc(ahead, func(a, b model.Node) int { return a.Kubelet.Compare(b.Kubelet) })
	finding := model.Finding{
		ID: model.FindingWorkerTooNew, Nodes: names(ahead),
		Message: fmt.Sprintf("The kubelet on %s is newer than the oldest API server: %s against %s.",
			model.Count(len(ahead), "worker"), newest.Kubelet, api),
		Evidence: []string{fmt.Sprintf("node %s runs kubelet %s, and the API server on %s is %s", newest.Name, newest.Kubelet, apiNode, api)},
		Fix:      strings.Replace(tooNewFix, "VERSION", newest.Kubelet.String(), 1),
	}
	key := e.add("", finding)
	// Some pairs of versions get along. The skew stops a roll only where it keeps a critical pod from starting.
	for _, pod := range e.pods {
		if pod.Ready || !slices.Contains(finding.Nodes, pod.Node) {
			continue
		}
		if m, known := matchSignature(inPod, []string{pod.Failing.Message}, pod); !known || m.id != model.FindingWorkerTooNew {
			continue
		}
		if len(e.explained) == 0 {
			e.add("", model.Finding{ID: finding.ID, Evidence: []string{fmt.Sprintf("pod %s on %s: %s: %s", pod, pod.Node, pod.Trouble(), pod.Failing.Message)}})
		}
		e.explained[pod.Node] = nodeCause{key: key}
		if pod.Critical && e.lasted(pod.Since, skewThreshold) {
			e.finding(key).Fatal = true
		}
	}
}

// findLeftBehind must tell an upgrade that missed the workers from one that has not reached them yet.
func (e *exam) findLeftBehind(workers []model.Node, api model.Version) {
	var behind []model.Node
	var evidence []string
	// kops holds a worker's kubelet back and not its kube-proxy, so this pair is the mark of a single pass.
	for _, pod := range e.pods {
		node := e.node[pod.Node]
		if pod.Static && pod.Workload == kubeProxy && e.isLive(pod.Node) && !node.ServesAPI &&
			!node.Kubelet.IsZero() && node.Kubelet.Before(pod.Version) && node.Kubelet.Before(api) {
			behind = append(behind, node)
			evidence = []string{fmt.Sprintf("node %s was built for %s, as its kube-proxy shows, but runs kubelet %s", node.Name, pod.Version, node.Kubelet)}
		}
	}
	if len(behind) == 0 && !slices.ContainsFunc(workers, func(n model.Node) bool { return n.Kubelet.Minor >= api.Minor }) {
		var rolled time.Time
		for _, node := range e.nodes {
			if node.ServesAPI {
				rolled = latest(rolled, node.Created)
			}
		}
		// A cluster that is upgraded in place keeps its Nodes, whose ages then tell nothing.
		managed := e.kops != nil || slices.ContainsFunc(e.nodes, func(n model.Node) bool { return n.Name == n.InstanceID })
		switch {
		case !managed:
		case !slices.ContainsFunc(workers, func(n model.Node) bool { return !n.Created.After(rolled) }):
			behind, evidence = workers, []string{"every worker joined after the control plane had been replaced, and none has its version"}
		case e.lasted(rolled, unfinishedUpgradeThreshold):
			behind, evidence = workers, []string{fmt.Sprintf("the control plane was replaced %s ago, and no worker has its version", e.age(rolled))}
		}
	}
	if len(behind) == 0 {
		return
	}
	for _, group := range e.groups {
		if group.Role == model.Worker && group.Config.Version.Before(api) {
			evidence = append(evidence, fmt.Sprintf("the nodeupconfig of %s is for Kubernetes %s", group.Name, group.Config.Version))
		}
	}
	oldest := slices.MinFunc(behind, func(a, b model.Node) int { return a.Kubelet.Compare(b.Kubelet) })
	e.add("", model.Finding{
		ID: model.FindingWorkersBehind, Nodes: names(behind), Evidence: evidence,
		Message: fmt.Sprintf("An upgrade left %s behind: the control plane runs %s, and the oldest kubelet is %s. kops may still report the cluster as up to date.",
			model.Count(len(behind), "worker"), api, oldest.Kubelet),
		Fix: fmt.Sprintf("`kops-safe-upgrade --to %s` regenerates the workers' configuration, and replaces only what is behind.", api),
	})
}

func names(nodes []model.Node) []string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	return names
}
