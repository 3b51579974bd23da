// Package snapshot is the one view of a cluster that a run works from. Its Kubernetes half is fed by watches, so that
// nothing lists all pods or Nodes on a timer. What must be certain is read live, through a Reader.
package snapshot

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Delta has the latest state of each object that changed, or nil for one that is gone. No object is ever modified.
type Delta struct {
	Nodes map[string]*model.Node
	// Pods is by UID.
	Pods       map[string]*model.Pod
	Workloads  map[model.Owner]*model.Workload
	PDBs       map[model.Ref]*model.PDB
	DaemonSets map[model.Ref]*model.DaemonSet
	Volumes    map[string]*model.Volume
	Jobs       map[model.Ref]*model.Job
}

// NewDelta returns an empty Delta.
func NewDelta() Delta {
	return Delta{
		Nodes: map[string]*model.Node{}, Pods: map[string]*model.Pod{}, Workloads: map[model.Owner]*model.Workload{},
		PDBs: map[model.Ref]*model.PDB{}, DaemonSets: map[model.Ref]*model.DaemonSet{}, Volumes: map[string]*model.Volume{},
		Jobs: map[model.Ref]*model.Job{},
	}
}

// merge adds a later Delta. What is gone is either passed on as such, or dropped.
func (d Delta) merge(later Delta, keepGone bool) {
	mergeInto(d.Nodes, later.Nodes, keepGone)
	mergeInto(d.Pods, later.Pods, keepGone)
	mergeInto(d.Workloads, later.Workloads, keepGone)
	mergeInto(d.PDBs, later.PDBs, keepGone)
	mergeInto(d.DaemonSets, later.DaemonSets, keepGone)
	mergeInto(d.Volumes, later.Volumes, keepGone)
	mergeInto(d.Jobs, later.Jobs, keepGone)
}

func mergeInto[Key comparable, Object any](objects, later map[Key]*Object, keepGone bool) {
	for key, object := range later {
		if object == nil && !keepGone {
			delete(objects, key)
		} else {
			objects[key] = object
		}
	}
}

// ErrCatchingUp is a Source's answer while it lists, or replays what it missed. Readers wait for that to end.
var ErrCatchingUp = errors.New("the watches are catching up")

// A Source follows a cluster.
type Source interface {
	// Take returns at once what has changed since the last call. The first Delta is the whole cluster.
	// While the Source is behind it returns an error, and keeps the changes for later.
	Take(ctx context.Context) (Delta, error)
	// Changed receives when there may be something to take.
	Changed() <-chan struct{}
}

// Snapshot is a cluster as its watches last told it. It is safe for concurrent use.
type Snapshot struct {
	start func() Source

	mu      sync.Mutex
	source  Source
	objects Delta
	feeds   []*Feed
}

// New returns a Snapshot that calls start when it is first read.
func New(start func() Source) *Snapshot { return &Snapshot{start: start, objects: NewDelta()} }

// gatherFor lets a burst of changes arrive as one.
const gatherFor = 100 * time.Millisecond

// read calls look, with the lock held, once the Snapshot is up to date.
func (s *Snapshot) read(ctx context.Context, look func()) error {
	for {
		if err := s.tryRead(ctx, look); !errors.Is(err, ErrCatchingUp) {
			return err
		}
		if await(ctx, nil, gatherFor); ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

func (s *Snapshot) tryRead(ctx context.Context, look func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.source == nil {
		s.source = s.start()
	}
	delta, err := s.source.Take(ctx)
	if err != nil {
		return err
	}
	s.objects.merge(delta, false)
	for _, feed := range s.feeds {
		feed.pending.merge(delta, true)
	}
	look()
	return nil
}

// Nodes returns every Node, by name.
func (s *Snapshot) Nodes(ctx context.Context) (nodes []model.Node, err error) {
	err = s.read(ctx, func() {
		nodes = make([]model.Node, 0, len(s.objects.Nodes))
		for _, name := range slices.Sorted(maps.Keys(s.objects.Nodes)) {
			nodes = append(nodes, *s.objects.Nodes[name])
		}
	})
	return nodes, err
}

// Pods returns those that keep accepts, by namespace and name.
func (s *Snapshot) Pods(ctx context.Context, keep func(*model.Pod) bool) (pods []model.Pod, err error) {
	err = s.read(ctx, func() {
		for _, pod := range s.objects.Pods {
			if keep(pod) {
				pods = append(pods, *pod)
			}
		}
	})
	slices.SortFunc(pods, func(a, b model.Pod) int { return compareRefs(a.Ref(), b.Ref()) })
	return pods, err
}

// PDBs returns every PodDisruptionBudget, by namespace and name.
func (s *Snapshot) PDBs(ctx context.Context) (budgets []model.PDB, err error) {
	err = s.read(ctx, func() {
		for _, ref := range slices.SortedFunc(maps.Keys(s.objects.PDBs), compareRefs) {
			budgets = append(budgets, *s.objects.PDBs[ref])
		}
	})
	return budgets, err
}

func compareRefs(a, b model.Ref) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// await reports whether the signal came in time.
func await(ctx context.Context, signal <-chan struct{}, limit time.Duration) bool {
	select {
	case <-signal:
		return true
	case <-time.After(limit):
	case <-ctx.Done():
	}
	return false
}
