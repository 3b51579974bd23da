package sim

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// statefulSet has a revision that only a controller manager from 1.34 on recognises, until its pods are relabelled.
type statefulSet struct {
	name            string
	partition       int32
	isHeld, isNewer bool
}

// AddStatefulSet creates one at the version that the control plane has now. Call it under Do.
func (w *World) AddStatefulSet(name string) {
	w.sets = append(w.sets, &statefulSet{name: name, partition: 1, isNewer: !w.hasServerBefore(34)})
}

// SetPartition is an edit by its owner. Call it under Do.
func (w *World) SetPartition(name string, partition int32) { w.set(name).partition = partition }

func (w *World) hasServerBefore(minor int) bool {
	return slices.ContainsFunc(w.live(nil), func(i *instance) bool { return i.runsMember() && i.version.Minor < minor })
}

// watchWayBack takes any controller manager for the leader.
func (w *World) watchWayBack() {
	for _, set := range w.sets {
		if set.isNewer && !set.isHeld && w.hasServerBefore(34) {
			w.breach("restart: an older controller manager replaces the pods of the StatefulSet %s", set.name)
		}
	}
	if w.etcdFor(w.appliedVersion) == newEtcd {
		w.hasHadNewEtcd = true
	}
	if w.hasHadNewEtcd && w.etcdFor(w.specVersion) != newEtcd {
		w.breach("etcd: an update would lower its version")
	}
}

func (k kube) NewerStatefulSets(ctx context.Context) ([]state.HeldSet, error) {
	return ask(ctx, k.Process, func(w *World) (newer []state.HeldSet) {
		for _, set := range model.Where(w.sets, func(set *statefulSet) bool { return set.isNewer }) {
			newer = append(newer, state.HeldSet{Name: set.name, Partition: new(set.partition)})
		}
		return newer
	})
}

func (w *World) set(name string) *statefulSet {
	return w.sets[slices.IndexFunc(w.sets, func(set *statefulSet) bool { return set.name == name })]
}

func (k kube) HoldStatefulSet(ctx context.Context, held state.HeldSet) error {
	return k.tell(ctx, "hold set", func(w *World) { w.set(held.Name).isHeld, w.set(held.Name).partition = true, model.HeldPartition })
}

func (k kube) ReleaseStatefulSet(ctx context.Context, held state.HeldSet) error {
	return k.tell(ctx, "release set", func(w *World) { w.set(held.Name).isHeld, w.set(held.Name).partition = false, *held.Partition })
}

func (k kube) AdoptOlderRevision(ctx context.Context, held state.HeldSet) (isDone bool, err error) {
	err = k.tell(ctx, "relabel pods", func(w *World) {
		if isDone = w.hasServerBefore(34); isDone {
			w.set(held.Name).isNewer = false
		}
	})
	return isDone, err
}

func (k kops) EditSpec(ctx context.Context, _ []byte, edits []model.SpecEdit) error {
	return k.change(ctx, "edit spec", func(w *World) {
		for _, edit := range edits {
			var value string
			_ = json.Unmarshal(edit.Value, &value) // A removal has none.
			switch edit.Path[0] {
			case "kubernetesVersion":
				w.specVersion, _ = model.ParseVersion(value)
			case "etcdClusters":
				w.etcdPin = value
			case "image":
				w.group(edit.Group).image = value
			case "machineType":
				w.group(edit.Group).machineType = value
			default:
				w.breach("the spec has no field %s", edit.Field())
			}
		}
	})
}

func (i inspector) misfits(ctx context.Context, _ model.Boot, _ model.Version) ([]inspect.Misfit, error) {
	return ask(ctx, i.Process, func(w *World) []inspect.Misfit { return slices.Clone(w.Knobs.Misfits) })
}

func (i inspector) StaticPodProblems(ctx context.Context, _ model.Boot) ([]string, error) {
	return constant[[]string](ctx, i, nil)
}
