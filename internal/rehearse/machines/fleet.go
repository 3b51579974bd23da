// Package machines plays what a rehearsal does not have: the Auto Scaling groups, their instances and their kubelets.
package machines

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Fleet is the cluster's Auto Scaling groups. It launches at once, and never lacks capacity.
type Fleet struct {
	mu       sync.Mutex
	kubelets *Kubelets
	groups   []*group
	// zoneLabels has the labels that say where a node is, by zone.
	zoneLabels map[string]map[string]string
	launched   int
}

type group struct {
	model.GroupView
	hooks    []string
	template Template
	// originals are its Nodes in the cluster, and staticPods those of one of them.
	originals  []*corev1.Node
	staticPods []*corev1.Pod
	// vacated is the zone that it has last lost a member in.
	vacated string
}

// NewFleet takes the instances that have a Node. Each group wants as many members as it thereby has.
func NewFleet(view model.View, hooks map[string][]string, nodes []*corev1.Node, pods []*corev1.Pod) *Fleet {
	byName, staticPods := map[string]*corev1.Node{}, map[string][]*corev1.Pod{}
	for _, node := range nodes {
		byName[node.Name] = node
	}
	for _, pod := range pods {
		if pod.Annotations[corev1.MirrorPodAnnotationKey] != "" {
			staticPods[pod.Spec.NodeName] = append(staticPods[pod.Spec.NodeName], pod)
		}
	}
	f := &Fleet{zoneLabels: zoneLabelsOf(nodes)}
	for _, seen := range view.Groups {
		g := &group{GroupView: seen, hooks: hooks[seen.Name]}
		g.Instances = nil
		for _, instance := range seen.Instances {
			joined, _ := view.NodeOf(instance)
			if node := byName[joined.Name]; node != nil && instance.State != model.Warmed {
				// No launch hook would ever let it through.
				if instance.State == model.Pending {
					instance.State = model.InService
				}
				g.Instances, g.originals = append(g.Instances, instance), append(g.originals, node)
				if len(staticPods[node.Name]) > len(g.staticPods) {
					g.staticPods = staticPods[node.Name]
				}
			}
		}
		g.Desired = len(g.Members())
		f.groups = append(f.groups, g)
	}
	return f
}

// Connect names the kubelets through which Nodes come and go from now on.
func (f *Fleet) Connect(kubelets *Kubelets) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.kubelets = kubelets
}

// Publish gives a group a new launch template, which makes all its instances outdated.
func (f *Fleet) Publish(name string, template Template) {
	f.mu.Lock()
	defer f.mu.Unlock()
	g := f.group(name)
	g.template, g.Config = template, model.NodeConfig{Raw: []byte(template.Version.String()), Version: template.Version}
	g.Template = model.Template{Revision: g.Template.Revision + "+", Image: template.Image, ConfigHash: g.Config.Hash()}
}

func (f *Fleet) group(name string) *group {
	return f.groups[slices.IndexFunc(f.groups, func(g *group) bool { return g.Name == name })]
}

// Detach launches the replacements.
func (f *Fleet) Detach(ctx context.Context, of model.Group, ids []string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	g := f.group(of.Name)
	for i, instance := range g.Instances {
		if slices.Contains(ids, instance.ID) {
			g.Instances[i].State, g.vacated = model.Detached, instance.Zone
		}
	}
	return f.fill(ctx, g)
}

// Terminate removes the Node and its pods, as the cloud controller does.
func (f *Fleet) Terminate(ctx context.Context, id string) error { return f.remove(ctx, id) }

// TerminateInGroup is the same.
func (f *Fleet) TerminateInGroup(ctx context.Context, id string, _ bool) error {
	return f.remove(ctx, id)
}

// Grown finds nothing, since the copy has no hook or load balancer for which a group would need to be larger.
func (*Fleet) Grown() []state.Growth { return nil }

// Grow is Detach.
func (f *Fleet) Grow(ctx context.Context, of model.Group, id string) error {
	return f.Detach(ctx, of, []string{id})
}

// Rejoin leaves the instance detached, for the moment that it has left.
func (*Fleet) Rejoin(context.Context, model.Group, string) error { return nil }

// Shrunk has nothing to put back.
func (*Fleet) Shrunk(context.Context, model.Group, string) error { return nil }

func (f *Fleet) remove(ctx context.Context, id string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, g := range f.groups {
		if i := slices.IndexFunc(g.Instances, func(instance model.Instance) bool { return instance.ID == id }); i >= 0 {
			g.vacated, g.Instances = g.Instances[i].Zone, slices.Delete(g.Instances, i, i+1)
			return cmp.Or(f.kubelets.shutDown(ctx, id), f.fill(ctx, g))
		}
	}
	return nil
}

func (f *Fleet) fill(ctx context.Context, g *group) error {
	for len(g.Members()) < g.Desired {
		if err := f.launch(ctx, g, g.nextZone()); err != nil {
			return err
		}
	}
	return nil
}

// nextZone is one with the fewest members. Among equals AWS promises nothing, so it is not the one that was just left.
func (g *group) nextZone() string {
	rank := map[string]int{g.vacated: 1}
	for _, member := range g.Members() {
		rank[member.Zone] += 2
	}
	if len(g.template.Zones) == 0 {
		return g.vacated
	}
	return slices.MinFunc(g.template.Zones, func(a, b string) int { return cmp.Compare(rank[a], rank[b]) })
}

func (f *Fleet) launch(ctx context.Context, g *group, zone string) error {
	node := f.nextNode(g, zone)
	f.launched++
	g.Instances = append(g.Instances, model.Instance{ID: node.Name, Zone: zone, Revision: g.Template.Revision, LaunchedAt: time.Now()})
	if err := f.kubelets.boot(ctx, node, g.staticPodsOn(node.Name)); err != nil {
		return fmt.Errorf("adding a node of %s to the copy: %w", g.Name, err)
	}
	return nil
}

// ScaleUp plays cluster-autoscaler: it adds a node to the first group and zone for which helps holds.
func (f *Fleet) ScaleUp(ctx context.Context, helps func(group string, node *corev1.Node) bool) (scaled string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, g := range f.groups {
		if g.Role != model.Worker || !g.template.Autoscaled || g.Desired >= g.MaxSize {
			continue
		}
		for _, zone := range g.template.Zones {
			if helps(g.Name, f.nextNode(g, zone)) {
				g.Desired++
				return g.Name, f.launch(ctx, g, zone)
			}
		}
	}
	return "", nil
}
