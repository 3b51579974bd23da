package lab

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// BreachKind names the promise that was broken.
type BreachKind string

const (
	// Skew is a worker that joined with a kubelet or kube-proxy newer than the
	// oldest running API server, patch included.
	Skew BreachKind = "skew"
	// Hash is an instance, or a group's launch template, whose user data has
	// disagreed with its nodeupconfig for longer than Options.HashGrace.
	Hash BreachKind = "hash"
	// Quorum is a control-plane instance terminated while the etcd members of another
	// group were not healthy or, in a strict lab, half of the members down at once.
	Quorum BreachKind = "quorum"
	// ForcedEviction is an instance terminated under running pods whose
	// PodDisruptionBudget would have refused to let them go.
	ForcedEviction BreachKind = "forced eviction"
	// Destroyed is the deletion of an Auto Scaling group, etcd volume, load
	// balancer, VPC, subnet, security group or rule.
	Destroyed BreachKind = "destroyed"
)

// A Breach is something that a safe upgrade never lets happen.
type Breach struct {
	Time   time.Time
	Kind   BreachKind
	Detail string
}

func (b Breach) String() string { return string(b.Kind) + ": " + b.Detail }

// Breaches lists those since Start returned, oldest first.
func (l *Lab) Breaches() []Breach {
	l.fleet.mu.Lock()
	defer l.fleet.mu.Unlock()
	return slices.Clone(l.fleet.watcher.breaches)
}

// watcher is the state of the checks below, which run under the fleet's lock.
type watcher struct {
	on       bool // off while the cluster is first built
	breaches []Breach

	resources     []resource
	mismatchSince map[string]time.Time // by Auto Scaling group
}

func (f *fleet) startWatching() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watcher = watcher{on: true, resources: slices.Clone(f.account.Resources)}
}

func (f *fleet) watching() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.watcher.on
}

// report records a breach once, however long it lasts.
func (f *fleet) report(kind BreachKind, format string, args ...any) {
	w, breach := &f.watcher, Breach{time.Now(), kind, fmt.Sprintf(format, args...)}
	if w.on && !slices.ContainsFunc(w.breaches, func(b Breach) bool { return b.String() == breach.String() }) {
		w.breaches = append(w.breaches, breach)
		f.lab.event("BREACH %s", breach)
	}
}

// checkSkew looks both ways: at a worker that joins, and at the workers that an API server finds as it joins.
func (f *fleet) checkSkew(joining *machine) {
	if joining.boot.role.servesAPI() {
		for _, m := range f.machines {
			if m.up() && m.joined && m.boot.role == Worker && joining.system.apiServer.LessThan(m.system.kubelet) {
				f.report(Skew, "%s of %s joined at %s, behind the %s kubelet of %s", joining.ID, joining.Group, joining.system.apiServer, m.system.kubelet, m.Group)
			}
		}
	}
	if joining.boot.role != Worker {
		return
	}
	var oldest *machine
	for _, m := range f.machines {
		if m.up() && m.boot.role.servesAPI() && (oldest == nil || m.system.apiServer.LessThan(oldest.system.apiServer)) {
			oldest = m
		}
	}
	if oldest == nil {
		return
	}
	const format = "%s of %s joined with %s %s beside the %s API server of %s"
	worker, server := joining.system, oldest.system.apiServer
	if server.LessThan(worker.kubelet) {
		f.report(Skew, format, joining.ID, joining.Group, "kubelet", worker.kubelet, server, oldest.Group)
	} else if worker.kubeProxy != nil && server.LessThan(worker.kubeProxy) {
		f.report(Skew, format, joining.ID, joining.Group, "kube-proxy", worker.kubeProxy, server, oldest.Group)
	}
}

// checkAccount runs after every write.
func (f *fleet) checkAccount() {
	w := &f.watcher
	mismatchSince := map[string]time.Time{}
	for _, group := range f.account.Groups {
		boot := parseUserData(group.UserData)
		if _, matches := boot.fetch(f.account); !matches && boot.role != Bastion {
			since, known := w.mismatchSince[group.Name]
			if !known {
				since = time.Now()
			}
			mismatchSince[group.Name] = since
		}
	}
	w.mismatchSince = mismatchSince

	for _, r := range w.resources {
		if !slices.Contains(f.account.Resources, r) {
			f.report(Destroyed, "%s %s was deleted", r.Kind, r.Name)
		}
	}
	// A new security group comes with an egress rule, which terraform revokes.
	w.resources = slices.DeleteFunc(slices.Clone(f.account.Resources), func(r resource) bool {
		return r.Kind == "egress rule" && !slices.Contains(w.resources, r)
	})
}

// checkHashes allows for the moment between the writes to S3 and to EC2.
func (f *fleet) checkHashes() {
	overdue := func(since time.Time) bool { return !since.IsZero() && time.Since(since) > f.lab.options.HashGrace }
	for group, since := range f.watcher.mismatchSince {
		if overdue(since) {
			f.report(Hash, "the launch template of %s does not match its nodeupconfig", group)
		}
	}
	for _, m := range f.machines {
		if m.system == nil && m.terminated.IsZero() && overdue(m.stuckSince) {
			f.report(Hash, "%s of %s cannot boot: its user data does not match its nodeupconfig", m.ID, m.Group)
		}
	}
}

func (f *fleet) checkTermination(ended *machine) {
	if ended.boot.role == ControlPlane {
		others := slices.DeleteFunc(f.membersDown(etcdClusters...), func(group string) bool { return group == ended.Group })
		if len(others) > 0 {
			f.report(Quorum, "%s of %s was terminated while the etcd members of %v were down", ended.ID, ended.Group, others)
		}
	}
	if ended.joined {
		f.checkBudgets(ended)
	}
}

// membersDown names the groups that the spec gives etcd members, and in which no machine runs healthy ones of those clusters.
func (f *fleet) membersDown(clusters ...string) []string {
	return slices.DeleteFunc(f.lab.controlPlaneGroups(), func(group string) bool {
		return slices.ContainsFunc(f.machines, func(m *machine) bool { return m.Group == group && f.hasHealthyMembers(m, clusters) })
	})
}

// checkMajority counts each cluster apart: their managers restart members at the same time, and not in the same order.
func (f *fleet) checkMajority() {
	for _, etcd := range etcdClusters {
		if down := f.membersDown(etcd); f.lab.options.hasOwnServers() && len(down) >= 2 {
			f.report(Quorum, "etcd has lost its quorum: the members of %v are down", down)
			return
		}
	}
}

func (f *fleet) checkBudgets(ended *machine) {
	for _, budget := range f.api.allBudgets() {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil {
			continue // the API server admits no such budget
		}
		var lost []string
		for _, pod := range f.api.allPods() {
			covered := pod.Namespace == budget.Namespace && selector.Matches(labels.Set(pod.Labels))
			if covered && pod.Spec.NodeName == ended.ID && isRunning(pod) && drainRemoves(pod) {
				lost = append(lost, pod.Name)
			}
		}
		if len(lost) > int(budget.Status.DisruptionsAllowed) {
			f.report(ForcedEviction, "%s of %s was terminated under %v, against budget %s/%s",
				ended.ID, ended.Group, lost, budget.Namespace, budget.Name)
		}
	}
}

// drainRemoves is false for pods that even a perfect drain leaves on a node,
// including those that tolerate the cordon and so are scheduled back to it.
func drainRemoves(pod *corev1.Pod) bool {
	if owner := metav1.GetControllerOf(pod); owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node") {
		return false
	}
	return !slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return t.Operator == corev1.TolerationOpExists &&
			(t.Key == "" || t.Key == corev1.TaintNodeUnschedulable) &&
			(t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
	})
}
