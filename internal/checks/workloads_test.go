package checks

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func (c *cluster) placeWeb(spec corev1.PodSpec) {
	placement := &model.Placement{Affinity: nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: spec}), Tolerations: spec.Tolerations}
	c.pods[0].Placement, c.pods[1].Placement = placement, placement
}

// withSelector has the web pods select a label that their nodes have. kops gives it now, or in future, as said.
func withSelector(key string, now, next bool) func(*cluster) {
	return func(c *cluster) {
		label := labels.Set{key: "x"}
		c.placeWeb(corev1.PodSpec{NodeSelector: label})
		c.nodes[3].Labels = label
		for config, gives := range map[*inspect.Config]bool{&c.published: now, &c.future: next} {
			if gives {
				edit(config.Groups, "nodes", func(g *inspect.GroupConfig) { g.Labels = label })
			}
		}
	}
}

func withTaint(key string) func(*cluster) {
	return func(c *cluster) {
		for _, group := range c.Groups {
			edit(c.future.Groups, group.Name, func(g *inspect.GroupConfig) {
				g.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
			})
		}
	}
}

func withGrace(parallel string) func(*cluster) {
	return func(c *cluster) { c.options.Parallel, c.pods[0].GracePeriod = parallel, time.Hour }
}

func crashing(count int, changes ...func(*model.PDB)) func(*cluster) {
	return func(c *cluster) {
		for i := range count {
			c.pods[i].Ready, c.pods[i].Failing = false, model.Container{Crashed: true, Restarts: 9}
		}
		c.addBudget("web", append(changes, minAvailable("1"))...)
	}
}

var workloadScenarios = []scenario{
	{"workload-downtime", "one replica", Warn, func(c *cluster) { c.addPods("db", "StatefulSet", 1) }, "StatefulSet shop/db will have no ready replica", ""},
	{"workload-downtime", "one that is ready", Warn, func(c *cluster) { c.pods[1].Ready = false }, "shop/web", ""},
	{"workload-downtime", "kops's own", Pass, func(c *cluster) { c.addPods("dns", "ReplicaSet", 1)[0].Labels["kops.k8s.io/managed-by"] = "kops" }, "", ""},
	{"workload-downtime", "a budget that keeps none", Warn, withBudget(minAvailable("0"), func(b *model.PDB) { b.Healthy, b.Allowed = 2, 2 }), "allows all replicas to be evicted", ""},
	{"workload-downtime", "one node, and kops drains", Warn, func(c *cluster) { c.pods[1].Node = "nodes-0" }, "all are on one node", ""},
	{"workload-downtime", "one node, and the engine drains", Pass, func(c *cluster) { c.pods[1].Node, c.options.Parallel = "nodes-0", "auto" }, "", ""},
	{"workload-downtime", "a strategy that keeps none", Warn, func(c *cluster) {
		c.pods[0].Labels[model.RevisionLabel], c.pods[1].Labels[model.RevisionLabel], c.options.Parallel = "a", "a", "auto"
		c.deployments = map[model.Ref]model.Workload{{Namespace: "shop", Name: "web"}: {Replicas: 2, MaxUnavailable: 2}}
	}, "maxUnavailable", ""},
	{"workload-downtime", "its node is done", Pass, func(c *cluster) {
		c.addPods("db", "StatefulSet", 1)
		c.underway, c.nodes[3].Kubelet = true, v("1.31.9")
	}, "", ""},

	{"running-jobs", "under the engine", Warn, withJob(true, "auto"), "Job shop/backup is evicted if it still runs 10m", "--job-timeout"},
	{"running-jobs", "under kops", Warn, withJob(true, ""), "when kops drains", ""},
	{"running-jobs", "one that cannot retry", Warn, withJob(false, "auto"), "the run pauses at its node", "give --job-timeout"},
	{"running-jobs", "a pod that asks to stay", Warn, func(c *cluster) { c.pods[1].DoNotDisrupt = true }, "the pod shop/web-1 asks not to be evicted", ""},

	{"pod-placement", "a label that stays", Pass, withSelector("pool", true, true), "", ""},
	{"pod-placement", "a label that goes", Fail, withSelector("pool", true, false), "no new node will accept ReplicaSet shop/web", "spec.nodeLabels"},
	{"pod-placement", "a label from elsewhere", Warn, withSelector("pool", false, false), "kops does not give", ""},
	{"pod-placement", "a zone", Pass, withSelector(corev1.LabelTopologyZone, false, false), "", ""},
	{"pod-placement", "a node's name", Fail, withSelector(corev1.LabelHostname, false, false), "no new node", ""},
	{"pod-placement", "Karpenter may have a node", Warn, func(c *cluster) { withSelector("pool", true, false)(c); withPool(model.NodePool, "nodes", `{}`)(c) }, "Karpenter", ""},
	{"pod-placement", "a new taint", Fail, withTaint("dedicated"), "no new node", ""},
	{"pod-placement", "one that it tolerates", Pass, func(c *cluster) {
		withTaint("dedicated")(c)
		c.placeWeb(corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: "dedicated", Operator: corev1.TolerationOpExists}}})
	}, "", ""},
	{"pod-placement", "a start-up taint", Pass, withTaint("node.cilium.io/agent-not-ready"), "", ""},

	{"grace-periods", "under kops", Fail, withGrace(""), "may take 1h0m0s", "--drain-timeout 1h15m0s"},
	{"grace-periods", "under the engine", Warn, withGrace("auto"), "each drain waits", ""},

	{"disruption-budgets", "all pods crash", Fail, crashing(2), "no pod under the PodDisruptionBudget shop/web is ready", `"unhealthyPodEvictionPolicy":"AlwaysAllow"`},
	{"disruption-budgets", "all crash, and may go", Pass, crashing(2, func(b *model.PDB) { b.EvictsUnhealthy = true }), "", ""},
	{"disruption-budgets", "one crashes, and holds the other", Fail, crashing(1), "web-0 is not ready", ""},
	{"disruption-budgets", "on a node that is down", Warn, func(c *cluster) { crashing(1)(c); c.nodes[3].Ready = false }, "web-0", ""},
	{"disruption-budgets", "short for an hour", Fail, withBudget(maxUnavailable("1"), func(b *model.PDB) { b.Expected, b.Since = 3, time.Now().Add(-time.Hour) }), "2 of 3", ""},
}

func withJob(canRetry bool, parallel string) func(*cluster) {
	return func(c *cluster) {
		c.jobs = map[model.Ref]*model.Job{c.addPods("backup", "Job", 1)[0].Owner().Ref: {SurvivesEviction: canRetry}}
		c.options.Parallel = parallel
	}
}
