package diagnose

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	webhookThreshold = 45 * time.Second
	// A controller that cannot create a pod tries again at least this often.
	longestBackoff = 17 * time.Minute
	// kops applies addons each minute, and records one only when its pods are healthy.
	addonThreshold = 10 * time.Minute
)

// findServiceRange compares each API server's flag with the Service that pods use. It needs no pod to have failed yet.
func (e *exam) findServiceRange(ctx context.Context) {
	servers := model.Where(e.apiServers(), func(pod model.Pod) bool { return pod.ServiceRange != "" })
	if len(servers) == 0 {
		return
	}
	text, err := e.kube.APIServiceAddress(ctx)
	address, _ := netip.ParseAddr(text)
	e.noteReadError(err)
	if err != nil || !address.IsValid() {
		return
	}
	// The Service has the range's first address, but only an old API server still knows the range's size.
	oldRange, howToSize := address.Prev().String()+"/BITS", " Up to kops 1.27, BITS was that of nonMasqueradeCIDR plus 3, and at least 12."
	var nodes, evidence []string
	var moved netip.Prefix
	for _, pod := range servers {
		switch prefix, err := netip.ParsePrefix(pod.ServiceRange); {
		case err != nil:
		case prefix.Masked().Addr().Next() == address:
			oldRange, howToSize = prefix.String(), ""
		default:
			moved, nodes = prefix, append(nodes, pod.Node)
			evidence = append(evidence, fmt.Sprintf("the API server on %s has --service-cluster-ip-range=%s", pod.Node, prefix))
		}
	}
	if len(nodes) == 0 {
		return
	}
	e.add("", model.Finding{
		ID: model.FindingServiceRange, Nodes: nodes, Fatal: true,
		Message:  fmt.Sprintf("The service range has moved to %s, but pods still reach the API at %s, and the new certificate is not valid for that address.", moved, address),
		Evidence: append(evidence, "Service default/kubernetes has the address "+address.String()),
		Fix: fmt.Sprintf("Pin the old range with %s, then update the cluster and replace the control plane with %s.%s",
			e.kopsCommand("edit cluster --set spec.networking.serviceClusterIPRange="+oldRange),
			e.kopsCommand("rolling-update cluster --cloudonly --instance-group-roles control-plane --yes"), howToSize),
	})
}

// findUnreadyNodes names the nodes for which no failing pod accounts.
func (e *exam) findUnreadyNodes() {
	unready := model.Where(e.nodes, func(node model.Node) bool {
		return !node.Ready && e.explained[node.Name].key == "" && e.lasted(node.Since, stallThreshold)
	})
	if len(unready) == 0 {
		return
	}
	slices.SortStableFunc(unready, func(a, b model.Node) int { return a.Since.Compare(b.Since) })
	var evidence []string
	for _, node := range unready[:min(len(unready), 5)] {
		evidence = append(evidence, fmt.Sprintf("node %s, for %s: %s", node.Name, e.age(node.Since), node.Complaint))
	}
	e.add("", model.Finding{
		ID: "node-not-ready", Nodes: names(unready), Evidence: evidence,
		Message: fmt.Sprintf("%s did not become Ready, or became NotReady.", model.Count(len(unready), "node")),
		Fix:     fmt.Sprintf("Start from `kubectl describe node %s`, and `journalctl -u kubelet` on that node.", model.ShellQuote(unready[0].Name)),
	})
}

func (e *exam) findDeadWebhooks(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	hooks, err := e.kube.Webhooks(ctx)
	hooks = model.Where(hooks, func(hook inspect.Webhook) bool { return len(hook.Backends) == 0 })
	e.noteReadError(err)
	if err != nil || len(hooks) == 0 {
		return
	}
	// Events come second, since the API server must scan them all.
	events, err := e.kube.CreationFailures(ctx)
	e.noteReadError(err)
	for _, hook := range hooks {
		var evidence []string
		for _, event := range events {
			if strings.Contains(event.Message, `failed calling webhook "`+hook.Name+`"`) &&
				e.lasted(event.First, webhookThreshold) && !e.lasted(event.Last, longestBackoff) {
				evidence = append(evidence, "event of "+event.Object+": "+clean(event.Message))
			}
		}
		if len(evidence) > 0 {
			e.add(hook.Service.String(), model.Finding{
				ID: "webhook-down", Evidence: last(evidence, shownEvents),
				Message: fmt.Sprintf("Pods cannot be created: the webhook %s fails closed, and its Service %s has no ready endpoint.", hook.Name, hook.Service),
				Fix: fmt.Sprintf("Get the webhook's pods running. If it blocks its own pods, exempt their namespace or set failurePolicy to Ignore for now: `kubectl edit %s`.",
					model.ShellQuote(hook.Kind+"/"+hook.Configuration)),
			})
		}
	}
}

// findLaggingAddons comes after the pods: an addon whose pods fail lags too, and that is not the cause.
func (e *exam) findLaggingAddons(ctx context.Context) {
	if len(e.groups) == 0 || len(e.explained) > 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	wanted, err := e.kops.Store.Addons(ctx)
	e.noteReadError(err)
	if err != nil {
		return
	}
	applied, err := e.kube.AppliedAddons(ctx)
	lagging := model.Where(wanted, func(addon model.Addon) bool { return !addon.IsAmong(applied) })
	e.noteReadError(err)
	if err != nil || len(lagging) == 0 {
		return
	}
	age, err := e.kops.Store.AddonsAge(ctx)
	// An addon may need the new control plane, so each replacement there starts the wait anew.
	since := e.now.Add(-age)
	for _, pod := range e.apiServers() {
		since = latest(since, pod.Since)
	}
	e.noteReadError(err)
	if err != nil || !e.lasted(since, addonThreshold) {
		return
	}
	for _, addon := range lagging {
		e.add(addon.Name, model.Finding{
			ID: "addon-not-applied", Message: fmt.Sprintf("kops has not applied the addon %s, which was published %s ago.", addon.Name, age.Round(time.Second)),
			Evidence: []string{fmt.Sprintf("the annotation addons.k8s.io/%s of namespace kube-system does not have the hash %s", addon.Name, addon.Hash)},
			Fix:      "Read the log on a control-plane node: `journalctl -u protokube`, or from kops 1.36 the log of the kops-channels pod.",
		})
	}
}
