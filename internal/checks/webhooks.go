package checks

import (
	"cmp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// request is a kind of write to the Kubernetes API.
type request struct {
	operation       admissionv1.OperationType
	group, resource string
}

var (
	podCreation = request{admissionv1.Create, "", "pods"}
	// rollRequests are the other writes that replacing a node, or applying kops's addons, cannot do without.
	rollRequests = []request{
		{admissionv1.Create, "", "pods/eviction"}, {admissionv1.Create, "", "nodes"}, {admissionv1.Update, "", "nodes"},
		{admissionv1.Update, "coordination.k8s.io", "leases"}, {admissionv1.Update, "apps", "deployments"}, {admissionv1.Update, "apps", "daemonsets"},
	}
)

func (r request) matches(rule admissionv1.RuleWithOperations) bool {
	resources := []string{r.resource, "*/*", "*", r.resource + "/*"}
	if resource, subresource, isSub := strings.Cut(r.resource, "/"); isSub {
		resources = []string{r.resource, "*/*", resource + "/*", "*/" + subresource}
	}
	return (slices.Contains(rule.Operations, r.operation) || slices.Contains(rule.Operations, admissionv1.OperationAll)) &&
		(slices.Contains(rule.APIGroups, r.group) || slices.Contains(rule.APIGroups, "*")) &&
		slices.ContainsFunc(rule.Resources, func(name string) bool { return slices.Contains(resources, name) })
}

func webhooks(facts Facts) (Finding, error) {
	hooks, errHooks := facts.Webhooks()
	pods, errPods := facts.Pods()
	namespaces, errNamespaces := facts.NamespaceLabels()
	if err := cmp.Or(errHooks, errPods, errNamespaces); err != nil {
		return Finding{}, err
	}
	var wrong problems
	for _, hook := range hooks {
		seesPods := slices.ContainsFunc(hook.Rules, podCreation.matches)
		seesRoll := slices.ContainsFunc(rollRequests, func(r request) bool { return slices.ContainsFunc(hook.Rules, r.matches) })
		if !seesPods && !seesRoll {
			continue
		}
		admits := func(pod model.Pod) bool {
			return seesPods && hook.Namespaces.Matches(namespaces[pod.Namespace]) && hook.Objects.Matches(pod.Labels)
		}
		// Without selectors or conditions in the way, it is certain to be called.
		result := Warn
		if !hook.Conditional && (seesRoll && hook.Objects.Empty() && hook.Namespaces.Empty() || slices.ContainsFunc(pods, admits)) {
			result = Fail
		}
		failOpen := "`kubectl patch " + hook.Kind + " " + model.ShellQuote(hook.Configuration) + " --patch " +
			model.ShellQuote(`{"webhooks":[{"name":"`+hook.Name+`","failurePolicy":"Ignore"}]}`) + "`."
		if len(hook.Backends) == 0 {
			wrong.add(result, "Bring the Service back, or run "+failOpen, "the webhook %s fails closed, and its Service %s has no ready endpoint", hook.Name, hook.Service)
			continue
		}

		guardsItself := slices.ContainsFunc(pods, func(pod model.Pod) bool {
			return pod.Namespace == hook.Service.Namespace && pod.Name == hook.Backends[0].Pod && pod.Evictable() && admits(pod)
		})
		onOneNode := !slices.ContainsFunc(hook.Backends, func(b inspect.Backend) bool { return b.Node != hook.Backends[0].Node })
		if guardsItself && onOneNode {
			wrong.add(result, "Spread it over two nodes, exempt its own namespace, or run "+failOpen,
				"the webhook %s must admit its own pods, which are all on %s, so they cannot be recreated after that node is drained", hook.Name, hook.Backends[0].Node)
		}
	}
	return wrong.or("no webhook that fails closed blocks a drain"), nil
}
