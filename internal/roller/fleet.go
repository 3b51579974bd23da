package roller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

// AWS has no watch. A group with work in flight is read when a Node comes or goes, and otherwise at these intervals.
const (
	refreshAtMost = time.Second
	// refreshSoon applies while only AWS can end a wait.
	refreshSoon = 3 * time.Second
	refreshIdle = 15 * time.Second
)

// fleet is what a roll knows of its groups, their instances and the cluster. Every part of the roll reads it.
type fleet struct {
	// sick is the group of the control plane that a rollback must replace before the others, if there is one.
	sick *group
	*Engine
	job
	log   *zap.Logger
	index *workloads.Index
	left  *outcome
	// groups hides the job's, and instances is by ID.
	groups    []*group
	instances map[string]*instance
	// targets are those of the groups' own load balancers.
	targets model.Targets

	// ofServers is set for the groups that run API servers, which take turns.
	ofServers bool
	// workersAhead is set in a rescue, when workers are too new for their pods to start.
	workersAhead bool
	// onlySurged is set while the deadline leaves time for no more than a drain.
	onlySurged bool
	// hasUnknownNode is set when a Node of an instance that we do not know has appeared.
	hasUnknownNode bool

	readAt, strandedAt, terminatedAt time.Time
	// waitsFor is what a replacer waits for that is no drain and no group.
	waitsFor        string
	total, replaced int
	// ended has the instances that have gone since the user's hooks were last told.
	ended []*instance
	tasks sync.WaitGroup
	// failure is the first. From then on only the drains that have begun go on.
	failure error
}

func newFleet(ctx context.Context, e *Engine, work job, left *outcome) (*fleet, error) {
	if e.gone == nil {
		e.gone, e.moved = map[string]bool{}, map[model.Owner]bool{}
	}
	f := &fleet{
		Engine: e, job: work, log: e.Run.Log(), left: left, instances: map[string]*instance{}, targets: model.Targets{},
		ofServers: work.by == byControlPlane,
	}
	policy := workloads.Policy{IsNew: f.isNew, IsLeaving: f.isLeaving, Hold: e.Hold, Moved: e.moved}
	// What leaves the control plane goes to nodes that it has run beside.
	if f.ofServers {
		policy.IsNew = nil
	}
	f.index = workloads.New(policy)
	views, err := e.Reader.Groups(ctx, work.groups)
	for _, view := range views {
		f.groups = append(f.groups, &group{GroupView: view, fleet: f, kind: kindOfNew(view), known: map[string]*instance{}})
	}
	return f, err
}

func (f *fleet) fail(err error) {
	if f.failure != nil {
		f.log.Warn(err.Error())
		return
	}
	f.failure = err
	if f.isDraining() {
		f.log.Warn("Starting nothing new: " + err.Error())
	}
}

func (f *fleet) isDraining() bool { return slices.ContainsFunc(f.groups, (*group).isDraining) }

// hasUndrained reports whether an instance has yet to have its drain begun.
func (f *fleet) hasUndrained() bool {
	return slices.ContainsFunc(model.Where(f.groups, (*group).hasWork), func(g *group) bool { return len(g.stale) > len(g.draining) })
}

// isArriving reports whether a group that the roll has touched has a new node on its way.
func (f *fleet) isArriving() bool {
	return slices.ContainsFunc(f.groups, func(g *group) bool { return g.active && g.capacity().arriving })
}

func (f *fleet) instanceOf(node *model.Node) *instance {
	if node == nil {
		return nil
	}
	return f.instances[node.InstanceID]
}

// isOld holds for a node that this roll is to replace.
func (f *fleet) isOld(node *model.Node) bool {
	switch {
	case node == nil:
		return false
	case f.by != byKarpenter:
		m := f.instanceOf(node)
		return m != nil && m.stale
	case node.NodePool == "":
		return false
	}
	return node.Kubelet != f.Cluster.KarpenterGoal().VersionIn(f.Version)
}

func (f *fleet) isOldNamed(node string) bool { return f.isOld(f.index.Nodes[node]) }

// isNew holds for one of the kind that it puts in their place.
func (f *fleet) isNew(node *model.Node) bool {
	switch {
	case f.isOld(node):
		return false
	case f.by == byKarpenter:
		return node.NodePool != ""
	}
	return f.instanceOf(node) != nil
}

// isLeaving holds for an old node that we, kops or Karpenter have cordoned.
func (f *fleet) isLeaving(node *model.Node) bool {
	switch {
	// One that has just been terminated is no longer among the instances.
	case !f.isOld(node) && !f.gone[node.InstanceID]:
		return false
	case node.Draining:
		return true
	}
	return node.Karpenter && node.Cordoned
}

// refresh reads the groups that need it, in one batch.
func (f *fleet) refresh(ctx context.Context, watchesAll bool) (bool, error) {
	age := time.Since(f.readAt)
	switch {
	// The first read is the one in prepare.
	case f.readAt.IsZero():
		return false, nil
	case age < refreshAtMost:
		return false, nil
	}
	groups := f.groups
	if !watchesAll {
		groups = model.Where(groups, (*group).isWatched)
	}
	if !slices.ContainsFunc(groups, func(g *group) bool { return g.isDue(age) }) {
		return false, nil
	}
	found, err := f.Cloud.Instances(ctx, each(groups, func(g *group) model.Group { return g.Group }))
	if err != nil {
		return false, err
	}
	for _, g := range groups {
		scaling, exists := found[g.Name]
		if !exists && len(g.stale) > 0 {
			return false, fmt.Errorf("the Auto Scaling group of %s is gone", g.Name)
		}
		g.update(scaling)
		if err := g.readTargets(ctx); err != nil {
			return false, err
		}
	}
	f.readAt, f.hasUnknownNode = time.Now(), false
	return true, nil
}

func (f *fleet) apply(delta snapshot.Delta) {
	for name, node := range delta.Nodes {
		f.noteNode(f.index.Nodes[name], node)
	}
	f.outdateCapacity(delta)
	f.index.Apply(delta)
}

func (f *fleet) noteNode(was, is *model.Node) {
	if is == nil {
		if m := f.instanceOf(was); m != nil {
			m.group.needsRead = true
		}
		return
	}
	m := f.instanceOf(is)
	if m == nil {
		if isNews(was, is) {
			f.hasUnknownNode = true
		}
		return
	}
	m.nodeName = is.Name
	if f.isLeaving(is) {
		m.noteBegun()
	}
}

func isNews(was, is *model.Node) bool {
	switch {
	case was == nil:
		return true
	case was.InstanceID != is.InstanceID:
		return true
	}
	return was.Ready != is.Ready
}

// outdateCapacity has each group counted again that a delta, which has yet to be applied, may change.
func (f *fleet) outdateCapacity(delta snapshot.Delta) {
	touch := func(node *model.Node) {
		if m := f.instanceOf(node); m != nil {
			m.group.counted = nil
		}
	}
	for name, node := range delta.Nodes {
		touch(node)
		touch(f.index.Nodes[name])
	}
	for uid, state := range delta.Pods {
		if was := f.index.Pod(uid); was != nil {
			state = cmp.Or(state, was.Pod)
		}
		if state != nil && state.Pinned() {
			touch(f.index.Nodes[state.Node])
		}
	}
	if len(delta.DaemonSets) > 0 {
		for _, g := range f.groups {
			g.counted = nil
		}
	}
}
