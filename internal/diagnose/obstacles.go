package diagnose

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// obstacle is how one pod keeps another from a node. It completes "the old one".
type obstacle string

const (
	holdsPort   obstacle = "holds its host port"
	repels      obstacle = "may not run beside it (anti-affinity)"
	skewsSpread obstacle = "counts against its topology spread"
	takesRoom   obstacle = "takes the room that it needs"
	holdsVolume obstacle = "holds its ReadWriteOncePod volume"
)

// obstacleOf is "" unless the old pod's node refuses the waiting pod now, and would take it once the old pod has gone.
// The scheduler's complaint cannot tell that: it names neither the node nor the pod that is in the way.
func (e *exam) obstacleOf(ctx context.Context, old, waiting model.Pod) (obstacle, error) {
	contest, err := e.kube.Contest(ctx, waiting.Ref(), old.Node)
	if err != nil {
		return "", err
	}
	isOld := func(pod *corev1.Pod) bool { return string(pod.UID) == old.UID }
	i := slices.IndexFunc(contest.Residents, isOld)
	if i < 0 || contest.Waiting.Spec.NodeName != "" || !e.node[old.Node].Ready {
		return "", nil
	}
	if !suits(contest.Node, contest.Waiting) || needsMoreThan(contest.Residents[i], contest.Waiting) {
		return "", nil
	}
	now := place{Contest: contest, nodes: e.node}
	if now.counted, err = e.objects.Pods(ctx, countedBy(contest.Waiting)); err != nil {
		return "", err
	}
	then := now
	then.Residents = slices.DeleteFunc(slices.Clone(now.Residents), isOld)
	then.counted = model.Where(now.counted, func(pod model.Pod) bool { return pod.UID != old.UID })
	if then.obstacle() != "" {
		return "", nil
	}
	// Such a volume has one user, and needsMoreThan has shown that to be the old pod.
	if strings.Contains(waiting.Unschedulable, string(corev1.ReadWriteOncePod)) {
		return holdsVolume, nil
	}
	return now.obstacle(), nil
}

// suits judges a node as if it were empty.
func suits(node *corev1.Node, pod *corev1.Pod) bool {
	taints := slices.Clone(node.Spec.Taints)
	if node.Spec.Unschedulable {
		taints = append(taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	return selects(pod, node.Name, node.Labels) && tolerates(pod, taints)
}

func selects(pod *corev1.Pod, node string, nodeLabels labels.Set) bool {
	// An affinity that cannot be parsed matches nothing.
	selected, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node, Labels: nodeLabels}})
	return selected
}

func tolerates(pod *corev1.Pod, taints []corev1.Taint) bool {
	binds := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	_, repelled := scheduling.FindMatchingUntoleratedTaint(klog.Logger{}, taints, pod.Spec.Tolerations, binds, true)
	return !repelled
}

// needsMoreThan covers what is not judged here. The old pod's presence proves that the node meets only its own needs.
func needsMoreThan(old, next *corev1.Pod) bool {
	needs := func(pod *corev1.Pod) []any {
		var claims []string
		for _, volume := range pod.Spec.Volumes {
			if claim := volume.PersistentVolumeClaim; claim != nil {
				claims = append(claims, claim.ClaimName)
			}
		}
		company := ptr.Deref(ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}).PodAffinity, corev1.PodAffinity{})
		return []any{claims, company.RequiredDuringSchedulingIgnoredDuringExecution, pod.Spec.ResourceClaims, pod.Spec.SchedulingGates}
	}
	return !equality.Semantic.DeepEqual(needs(old), needs(next))
}

// place is a node among the pods that bear on whether it takes the waiting one.
type place struct {
	inspect.Contest
	nodes map[string]model.Node
	// counted are the pods, on any node, that the waiting pod's own rules are about.
	counted []model.Pod
}

func (p place) obstacle() obstacle {
	switch {
	case slices.ContainsFunc(p.Residents, p.sharesPort):
		return holdsPort
	case slices.ContainsFunc(p.Residents, p.isRepelledBy), slices.ContainsFunc(antiAffinity(p.Waiting), p.breaks):
		return repels
	case slices.ContainsFunc(strictSpreads(p.Waiting), p.skews):
		return skewsSpread
	case p.isFull():
		return takesRoom
	}
	return ""
}

func (p place) sharesPort(resident *corev1.Pod) bool {
	isAny := func(address string) bool { return address == "" || address == "0.0.0.0" }
	for _, wanted := range hostPorts(p.Waiting) {
		for _, held := range hostPorts(resident) {
			overlaps := wanted.HostIP == held.HostIP || isAny(wanted.HostIP) || isAny(held.HostIP)
			if overlaps && wanted.HostPort == held.HostPort && wanted.Protocol == held.Protocol {
				return true
			}
		}
	}
	return false
}

// hostPorts relies on the API server, which fills them in for a pod on the host's network.
func hostPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	sidecars := model.Where(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.RestartPolicy != nil })
	for _, container := range slices.Concat(sidecars, pod.Spec.Containers) {
		ports = append(ports, model.Where(container.Ports, func(port corev1.ContainerPort) bool { return port.HostPort > 0 })...)
	}
	return ports
}

// isFull leaves out the pods that the scheduler would preempt.
func (p place) isFull() bool {
	requests := func(pod *corev1.Pod) corev1.ResourceList {
		return resource.PodRequests(pod, resource.PodResourcesOptions{})
	}
	staying := model.Where(p.Residents, func(pod *corev1.Pod) bool { return scheduling.PodPriority(pod) >= scheduling.PodPriority(p.Waiting) })
	for name, total := range requests(p.Waiting) {
		for _, pod := range staying {
			total.Add(requests(pod)[name])
		}
		if total.Cmp(p.Node.Status.Allocatable[name]) > 0 {
			return true
		}
	}
	return int64(len(staying)) >= p.Node.Status.Allocatable.Pods().Value()
}

// rule is an anti-affinity term or a spread constraint: which pods count, and over which label of the nodes.
type rule struct {
	selector labels.Selector
	// namespaces is nil for all of them.
	namespaces  []string
	topologyKey string
	spread      corev1.TopologySpreadConstraint
}

func (r rule) counts(namespace string, podLabels labels.Set) bool {
	inScope := r.namespaces == nil || slices.Contains(r.namespaces, namespace)
	return inScope && r.selector.Matches(podLabels)
}

func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

// antiAffinity takes a selector of namespaces for all of them.
func antiAffinity(pod *corev1.Pod) (rules []rule) {
	terms := ptr.Deref(ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}).PodAntiAffinity, corev1.PodAntiAffinity{})
	for _, term := range terms.RequiredDuringSchedulingIgnoredDuringExecution {
		r := rule{selector: selectorOf(term.LabelSelector), namespaces: term.Namespaces, topologyKey: term.TopologyKey}
		if term.NamespaceSelector != nil {
			r.namespaces = nil
		} else if len(term.Namespaces) == 0 {
			r.namespaces = []string{pod.Namespace}
		}
		rules = append(rules, r)
	}
	return rules
}

func strictSpreads(pod *corev1.Pod) (rules []rule) {
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		if spread.WhenUnsatisfiable != corev1.DoNotSchedule {
			continue
		}
		own := maps.Clone(pod.Labels)
		maps.DeleteFunc(own, func(key, _ string) bool { return !slices.Contains(spread.MatchLabelKeys, key) })
		alike, _ := labels.SelectorFromSet(own).Requirements()
		rules = append(rules, rule{selectorOf(spread.LabelSelector).Add(alike...), []string{pod.Namespace}, spread.TopologyKey, spread})
	}
	return rules
}

func countedBy(waiting *corev1.Pod) func(*model.Pod) bool {
	rules := append(antiAffinity(waiting), strictSpreads(waiting)...)
	return func(pod *model.Pod) bool {
		return pod.Node != "" && slices.ContainsFunc(rules, func(r rule) bool { return r.counts(pod.Namespace, pod.Labels) })
	}
}

func (p place) isRepelledBy(resident *corev1.Pod) bool {
	return slices.ContainsFunc(antiAffinity(resident), func(r rule) bool {
		return metav1.HasLabel(p.Node.ObjectMeta, r.topologyKey) && r.counts(p.Waiting.Namespace, p.Waiting.Labels)
	})
}

func (p place) breaks(term rule) bool {
	domain, exists := p.Node.Labels[term.topologyKey]
	return exists && slices.ContainsFunc(p.counted, func(pod model.Pod) bool {
		return p.nodes[pod.Node].Labels[term.topologyKey] == domain && term.counts(pod.Namespace, pod.Labels)
	})
}

func (p place) skews(r rule) bool {
	domain, exists := p.Node.Labels[r.topologyKey]
	if !exists {
		return true
	}
	pods, eligible := map[string]int32{domain: 0}, map[string]bool{}
	for name, node := range p.nodes {
		if eligible[name] = p.spreadsOver(r, node); eligible[name] {
			pods[node.Labels[r.topologyKey]] = 0
		}
	}
	for _, pod := range p.counted {
		if eligible[pod.Node] && !pod.Terminating() && r.counts(pod.Namespace, pod.Labels) {
			pods[p.nodes[pod.Node].Labels[r.topologyKey]]++
		}
	}
	fewest := slices.Min(slices.Collect(maps.Values(pods)))
	if len(pods) < int(ptr.Deref(r.spread.MinDomains, 1)) {
		fewest = 0
	}
	if r.counts(p.Waiting.Namespace, p.Waiting.Labels) {
		pods[domain]++
	}
	return pods[domain]-fewest > r.spread.MaxSkew
}

// spreadsOver follows the scheduler, which by default counts a node whose taints the pod does not tolerate.
func (p place) spreadsOver(r rule, node model.Node) bool {
	switch {
	case !node.Labels.Has(r.topologyKey):
		return false
	case ptr.Deref(r.spread.NodeTaintsPolicy, "") == corev1.NodeInclusionPolicyHonor && !tolerates(p.Waiting, node.Taints):
		return false
	}
	return ptr.Deref(r.spread.NodeAffinityPolicy, "") == corev1.NodeInclusionPolicyIgnore || selects(p.Waiting, node.Name, node.Labels)
}
