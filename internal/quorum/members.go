// Package quorum keeps a run from ending a control-plane machine that etcd cannot spare.
package quorum

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Kube is what judging etcd's members needs of the Kubernetes API.
type Kube interface {
	StaticPods(ctx context.Context, components []string) ([]model.Pod, error)
	// CheckEtcdOn has the API server on one node read from the named etcd clusters, through a port-forward.
	CheckEtcdOn(ctx context.Context, node string, etcdClusters []string) error
	// EtcdHealthAt does the same for main and events, at the node's own address.
	EtcdHealthAt(ctx context.Context, address string) (model.EtcdHealth, error)
	// CheckEtcd does it through the cluster's address.
	CheckEtcd(ctx context.Context) error
}

// Report says what is wrong with etcd's members, with a sentence for each group.
type Report struct {
	// Down has those that are missing or do not answer, and Unreachable those that we found no way to ask.
	Down, Unreachable []string
	// Groups has the group of each of Faults, in that order.
	Groups []string
	// PodOnly is set if a member is known only by its pod, because no API server could be asked about its cluster.
	PodOnly bool
}

// Faults is empty only if every member is healthy.
func (r Report) Faults() []string { return slices.Concat(r.Down, r.Unreachable) }

// FaultsBeside leaves out those of one group.
func (r Report) FaultsBeside(group string) (faults []string) {
	for i, fault := range r.Faults() {
		if r.Groups[i] != group {
			faults = append(faults, fault)
		}
	}
	return faults
}

// apiClusters are the etcd clusters that an API server uses. It talks only to the member on its own machine,
// and that answers a read only while it is part of a quorum.
var apiClusters = []string{"main", "events", "leases"}

// Inspect judges the members that the spec declares, but for those of the group named except.
func Inspect(ctx context.Context, kube Kube, view model.View, except string) (Report, error) {
	groups := model.Where(view.Groups, func(g model.GroupView) bool { return len(g.Etcd) > 0 })
	var components []string
	for _, group := range groups {
		for _, etcd := range group.Etcd {
			components = append(components, model.EtcdComponent(etcd))
		}
	}
	slices.Sort(components)
	pods, err := kube.StaticPods(ctx, slices.Compact(components))
	if err != nil {
		return Report{}, err
	}

	i := inspection{kube: kube, view: view, pods: pods, single: len(groups) == 1}
	reports := make([]Report, len(groups))
	var probes errgroup.Group
	for n, group := range groups {
		if group.Name != except {
			probes.Go(func() (err error) {
				reports[n], err = i.checkGroup(ctx, group)
				return err
			})
		}
	}
	err = probes.Wait()
	var all Report
	var unreachable []string
	for n, report := range reports {
		if len(report.Down) > 0 {
			all.Groups = append(all.Groups, groups[n].Name)
		} else if len(report.Unreachable) > 0 {
			unreachable = append(unreachable, groups[n].Name)
		}
		all.Down, all.Unreachable = append(all.Down, report.Down...), append(all.Unreachable, report.Unreachable...)
		all.PodOnly = all.PodOnly || report.PodOnly
	}
	all.Groups = append(all.Groups, unreachable...)
	return all, err
}

type inspection struct {
	kube   Kube
	view   model.View
	pods   []model.Pod
	single bool
}

func down(format string, args ...any) Report {
	return Report{Down: []string{fmt.Sprintf(format, args...)}}
}

// checkGroup needs one healthy instance, since a member's volume is attached to only one.
func (i inspection) checkGroup(ctx context.Context, group model.GroupView) (report Report, err error) {
	report = down("%s has no instance, so its etcd members are down", group.Name)
	for _, instance := range group.Instances {
		report, err = i.checkInstance(ctx, group.Group, instance)
		if err != nil || len(report.Faults()) == 0 {
			break
		}
	}
	return report, err
}

func (i inspection) checkInstance(ctx context.Context, group model.Group, instance model.Instance) (Report, error) {
	node, joined := i.view.NodeOf(instance)
	if !joined {
		return down("%s of %s has no Node", instance.ID, group.Name), nil
	}
	if !node.Ready {
		return down("node %s of %s is not Ready", node.Name, group.Name), nil
	}
	for _, etcd := range group.Etcd {
		isReady := func(pod model.Pod) bool {
			return pod.Component() == model.EtcdComponent(etcd) && pod.Node == node.Name && pod.Ready && !pod.Terminating()
		}
		if !slices.ContainsFunc(i.pods, isReady) {
			return down("the member of etcd %s in %s is not running", etcd, group.Name), nil
		}
	}
	// An etcd pod has no probe, and is Ready whatever its state.
	if i.single {
		return Report{}, i.kube.CheckEtcd(ctx)
	}
	return i.probe(ctx, group, node)
}

func (i inspection) probe(ctx context.Context, group model.Group, node model.Node) (Report, error) {
	asked := model.Where(group.Etcd, func(etcd string) bool { return slices.Contains(apiClusters, etcd) })
	err := i.kube.CheckEtcdOn(ctx, node.Name, asked)
	switch {
	case err == nil:
		return Report{PodOnly: len(asked) < len(group.Etcd)}, nil
	case ctx.Err() != nil:
		return Report{}, ctx.Err()
	case !errors.Is(err, model.ErrNoPortForward):
		return down("etcd does not answer the API server on %s of %s: %v", node.Name, group.Name, err), nil
	}

	switch health, directErr := i.kube.EtcdHealthAt(ctx, node.InternalIP); {
	case directErr != nil:
		return Report{}, directErr
	case health == model.EtcdHealthy:
		return Report{PodOnly: slices.ContainsFunc(group.Etcd, func(etcd string) bool { return etcd != "main" && etcd != "events" })}, nil
	case health == model.EtcdUnhealthy:
		return down("the API server on %s of %s reports that its etcd is unhealthy", node.Name, group.Name), nil
	}
	return Report{Unreachable: []string{fmt.Sprintf("node %s of %s does not answer at its own address, and %v", node.Name, group.Name, err)}}, nil
}
