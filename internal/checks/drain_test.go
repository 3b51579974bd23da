package checks

import (
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func minAvailable(limit string) func(*model.PDB) {
	return func(b *model.PDB) { b.MinAvailable = new(intstr.Parse(limit)) }
}

func maxUnavailable(limit string) func(*model.PDB) {
	return func(b *model.PDB) { b.MaxUnavailable = new(intstr.Parse(limit)) }
}

// addBudget covers an app. Its status is that of two pods, with none allowed to go.
func (c *cluster) addBudget(app string, changes ...func(*model.PDB)) {
	budget := model.PDB{Ref: model.Ref{Namespace: "shop", Name: app}, Selector: labels.Set{"app": app}.AsSelector(), Observed: true, Expected: 2}
	for _, change := range changes {
		change(&budget)
	}
	c.budgets = append(c.budgets, budget)
}

func withBudget(changes ...func(*model.PDB)) func(*cluster) {
	return func(c *cluster) { c.addBudget("web", changes...) }
}

func selecting(expression string) func(*model.PDB) {
	return func(b *model.PDB) { b.Name = "second"; b.Selector, _ = labels.Parse(expression) }
}

func withWebhook(resource string, change func(*inspect.Webhook)) func(*cluster) {
	return func(c *cluster) {
		hook := inspect.Webhook{
			Kind: "validatingwebhookconfiguration", Configuration: "policy", Name: "policy.example", Service: model.Ref{Namespace: "shop", Name: "web"},
			Namespaces: labels.Everything(), Objects: labels.Everything(),
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create}, Rule: admissionv1.Rule{APIGroups: []string{"*"}, Resources: []string{resource}},
			}},
		}
		change(&hook)
		c.webhooks = []inspect.Webhook{hook}
	}
}

func unchanged(*inspect.Webhook) {}

var (
	elsewhere = labels.Set{"name": "elsewhere"}.AsSelector()
	oneNode   = []inspect.Backend{{Pod: "web-0", Node: "nodes-0"}}
)

const allowOne = `kubectl --namespace shop patch poddisruptionbudget web --type merge --patch '{"spec":{"minAvailable":null,"maxUnavailable":1}}'`

var drainScenarios = []scenario{
	{"disruption-budgets", "room for one", Pass, withBudget(minAvailable("1")), "", ""},
	{"disruption-budgets", "a share that rounds up to one", Pass, withBudget(maxUnavailable("1%")), "", ""},
	{"disruption-budgets", "all must stay", Fail, withBudget(minAvailable("2")), "minAvailable is 2, of 2 pods", allowOne},
	{"disruption-budgets", "an operator's", Warn, withBudget(minAvailable("2"), func(b *model.PDB) { b.Managed = true }), "an operator owns", "cordoned"},
	{"disruption-budgets", "over an operator's pods", Warn, func(c *cluster) {
		c.addPods("manager", "InstanceManager", 1)
		c.addBudget("manager", minAvailable("1"))
	}, "operator", "cordoned"},
	{"disruption-budgets", "100%", Fail, withBudget(minAvailable("100%")), "100%", allowOne},
	{"disruption-budgets", "a share that rounds up to all", Fail, withBudget(minAvailable("51%")), "51%", allowOne},
	{"disruption-budgets", "none may go", Fail, withBudget(maxUnavailable("0")), "maxUnavailable is 0", allowOne},
	{"disruption-budgets", "0%", Fail, withBudget(maxUnavailable("0%")), "0%", allowOne},
	{"disruption-budgets", "no limit at all", Fail, withBudget(), "neither", allowOne},
	{"disruption-budgets", "finished pods inflate the status", Fail, withBudget(minAvailable("2"), func(b *model.PDB) { b.Expected = 5 }), "of 2 pods", ""},
	{"disruption-budgets", "pods with no controller", Fail, withBudget(maxUnavailable("1"), func(b *model.PDB) { b.Expected = 0 }), "no controller", `"minAvailable":1`},
	{"disruption-budgets", "a controller with no scale", Fail, withBudget(maxUnavailable("1"), func(b *model.PDB) { b.SyncFailure = "no scale" }), "no scale", `"minAvailable":1`},
	{"disruption-budgets", "two on one pod", Fail, func(c *cluster) {
		c.addBudget("web", maxUnavailable("1"))
		c.addBudget("web", maxUnavailable("1"), selecting("app in (api,web)"))
	}, "both cover the pod web-0", "delete poddisruptionbudget second"},
	{"disruption-budgets", "the whole namespace", Fail, withBudget(maxUnavailable("0"), selecting("")), "shop/second", ""},
	{"disruption-budgets", "another namespace", Pass, withBudget(maxUnavailable("0"), func(b *model.PDB) { b.Namespace = "other" }), "", ""},
	{"disruption-budgets", "no selector", Pass, withBudget(maxUnavailable("0"), func(b *model.PDB) { b.Selector = labels.Nothing() }), "", ""},
	{"disruption-budgets", "scaled to zero", Pass, func(c *cluster) { c.addBudget("idle", minAvailable("1")) }, "", ""},
	{"disruption-budgets", "a DaemonSet", Pass, func(c *cluster) { c.addPods("logs", "DaemonSet", 2); c.addBudget("logs", maxUnavailable("0")) }, "", ""},
	{"disruption-budgets", "used up by an unhealthy pod", Warn, func(c *cluster) { c.pods[1].Ready = false; c.addBudget("web", minAvailable("1")) }, "web-1 is not ready", ""},
	{"disruption-budgets", "used up by a missing pod", Warn, withBudget(maxUnavailable("1"), func(b *model.PDB) { b.Expected = 3 }), "2 of 3 pods", ""},

	{"stuck-pods", "a finalizer", Fail, func(c *cluster) {
		c.pods[0].DeleteBy, c.pods[0].Finalizers = time.Now().Add(-time.Hour), []string{"x/hold"}
	}, "x/hold", "patch pod web-0"},
	{"stuck-pods", "its kubelet", Fail, func(c *cluster) { c.pods[0].DeleteBy = time.Now().Add(-time.Hour) }, "on nodes-0", "--force"},
	{"stuck-pods", "just leaving", Pass, func(c *cluster) { c.pods[0].DeleteBy, c.pods[0].Finalizers = time.Now(), []string{"x/hold"} }, "", ""},

	{"webhooks", "pods, with no endpoint", Fail, withWebhook("pods", unchanged), "shop/web has no ready endpoint", "kubectl patch validatingwebhookconfiguration policy"},
	{"webhooks", "evictions, with no endpoint", Fail, withWebhook("pods/*", func(h *inspect.Webhook) { h.Rules[0].Resources = []string{"*/eviction"} }), "no ready endpoint", ""},
	{"webhooks", "a resource that no roll touches", Pass, withWebhook("certificates", unchanged), "", ""},
	{"webhooks", "pods that do not exist today", Warn, withWebhook("pods", func(h *inspect.Webhook) { h.Namespaces = elsewhere }), "no ready endpoint", ""},
	{"webhooks", "under a condition", Warn, withWebhook("pods", func(h *inspect.Webhook) { h.Conditional = true }), "no ready endpoint", ""},
	{"webhooks", "its own only pod", Fail, withWebhook("*", func(h *inspect.Webhook) { h.Backends = oneNode }), "its own pods", "two nodes"},
	{"webhooks", "one pod, and exempt", Pass, withWebhook("pods", func(h *inspect.Webhook) { h.Backends, h.Namespaces = oneNode, elsewhere }), "", ""},
	{"webhooks", "on two nodes", Pass, withWebhook("pods", func(h *inspect.Webhook) { h.Backends = []inspect.Backend{oneNode[0], {Pod: "web-1", Node: "nodes-1"}} }), "", ""},

	{"bare-pods", "one", Fail, func(c *cluster) { c.addPods("debug", "", 1) }, "shop/debug-0", "--skip-check bare-pods"},
	{"bare-pods", "one that will end", Warn, func(c *cluster) { c.addPods("build", "", 1)[0].Ends, c.options.Parallel = true, "auto" }, "waits for it", ""},
	{"bare-pods", "a static pod", Pass, func(c *cluster) { c.addPods("proxy", "", 1)[0].Static = true }, "", ""},
	{"local-data", "a local volume", Fail, func(c *cluster) {
		c.pods[0].Claims, c.volumes = []string{"data"}, []model.Volume{{Claim: model.Ref{Namespace: "shop", Name: "data"}, Local: true}}
	}, "its volume data", ""},
	{"local-data", "state in a hostPath", Fail, func(c *cluster) { c.addPods("db", "StatefulSet", 1)[0].HostData = true }, "shop/db-0", "--skip-check local-data"},
	{"local-data", "state in an emptyDir", Warn, func(c *cluster) { c.addPods("db", "StatefulSet", 1)[0].DiskScratch = true }, "shop/db-0", ""},
	{"local-data", "scratch space and a network volume", Pass, func(c *cluster) { c.pods[0].DiskScratch, c.pods[1].Claims = true, []string{"data"} }, "", ""},
}
