package machines

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// ScalingGroups implements model.FleetReader.
func (f *Fleet) ScalingGroups(_ context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	found := map[string]model.ScalingGroup{}
	for _, wanted := range groups {
		scaling := f.group(wanted.Name).ScalingGroup
		scaling.Instances = slices.Clone(scaling.Instances)
		found[wanted.Name] = scaling
	}
	return found, nil
}

// Instances is the same.
func (f *Fleet) Instances(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	return f.ScalingGroups(ctx, groups)
}

// NodeConfig is the one that was last published.
func (f *Fleet) NodeConfig(_ context.Context, of model.Group) (model.NodeConfig, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.group(of.Name).Config, nil
}

// BootScript is only for Karpenter's groups, which the fleet does not have.
func (f *Fleet) BootScript(context.Context, model.Group) ([]byte, error) { return nil, nil }

// TerminationHooks are the real group's, since they change how it is rolled.
func (f *Fleet) TerminationHooks(_ context.Context, of model.Group) ([]string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.group(of.Name).hooks, nil
}

// ServiceLoadBalancers finds none.
func (f *Fleet) ServiceLoadBalancers(context.Context) (model.LoadBalancers, error) {
	return model.LoadBalancers{}, nil
}

// Targets has no instance wait for a load balancer.
func (f *Fleet) Targets(context.Context, model.LoadBalancers) (model.Targets, error) { return nil, nil }

// Deregister has no connections to drain.
func (f *Fleet) Deregister(context.Context, model.LoadBalancers, []string) ([]string, error) {
	return nil, nil
}

// FutureNodes has a node as each group would launch it now, in each of its zones.
func (f *Fleet) FutureNodes() (nodes []*corev1.Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, g := range f.groups {
		for _, zone := range g.template.Zones {
			nodes = append(nodes, f.nextNode(g, zone))
		}
	}
	return nodes
}

// Register has no load balancer to tell.
func (f *Fleet) Register(context.Context, model.LoadBalancers, string) error { return nil }
