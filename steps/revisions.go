package steps

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// templateReader is the part of AWS that remembers what a group once launched.
type templateReader interface {
	Template(ctx context.Context, revision string) (model.Template, error)
	EarlierVersions(ctx context.Context, url string) ([][]byte, error)
}

// Revisions finds out what nodes really run, whoever has published it. EC2 keeps each version of a launch template, and we
// keep each nodeupconfig, by its hash.
type Revisions struct {
	cluster model.Cluster
	journal *state.Store
	reader  snapshot.Reader
	aws     templateReader
}

// Revisions are the cluster's.
func (u *Upgrade) Revisions() Revisions {
	return Revisions{cluster: u.Cluster, journal: u.Journal, reader: u.reader(), aws: u.Inspector.Cloud}
}

func keptName(configHash string) string {
	sum, _ := base64.StdEncoding.DecodeString(configHash)
	return fmt.Sprintf("nodeupconfig-%x.yaml", sum)
}

func hasOwnTemplate(group model.GroupView) bool {
	return group.Role != model.Bastion && !group.Karpenter
}

// keep saves each group's nodeupconfig, which the next update overwrites.
func (r Revisions) keep(ctx context.Context) error {
	groups, err := r.reader.Groups(ctx, r.cluster.KubeletGroups())
	if err != nil {
		return err
	}
	for _, group := range model.Where(model.Where(groups, hasOwnTemplate), model.GroupView.Bootable) {
		if err := r.journal.Keep(ctx, keptName(group.Config.Hash()), group.Config.Raw); err != nil {
			return err
		}
	}
	return nil
}

// Running has what the nodes of each group have booted, with the most common first and what was rejected last.
// One whose nodeupconfig cannot be found has no Config.
func (r Revisions) Running(ctx context.Context, view model.View, rejected []state.Rejection) (map[string][]model.Boot, error) {
	running := map[string][]model.Boot{}
	for _, group := range model.Where(view.Groups, hasOwnTemplate) {
		for _, instance := range oneOfEachRevision(view, group, rejected) {
			boot, err := r.bootOf(ctx, group, instance)
			if err != nil {
				return nil, err
			}
			node, _ := view.NodeOf(instance)
			boot.SavedAt, boot.Version = time.Now().UTC(), cmp.Or(boot.Version, node.Kubelet)
			running[group.Name] = append(running[group.Name], boot)
		}
	}
	return running, nil
}

func oneOfEachRevision(view model.View, group model.GroupView, rejected []state.Rejection) []model.Instance {
	oldest, count := map[string]model.Instance{}, map[string]int{}
	for _, instance := range group.Instances {
		if _, joined := view.NodeOf(instance); !joined || instance.Digest == "" {
			continue
		}
		count[instance.Digest]++
		if other, isKnown := oldest[instance.Digest]; !isKnown || instance.LaunchedAt.Before(other.LaunchedAt) {
			oldest[instance.Digest] = instance
		}
	}
	for _, rejection := range rejected {
		delete(count, rejection.Digest)
	}
	return slices.SortedFunc(maps.Values(oldest), func(a, b model.Instance) int {
		return cmp.Or(cmp.Compare(count[b.Digest], count[a.Digest]), a.LaunchedAt.Compare(b.LaunchedAt), strings.Compare(a.ID, b.ID))
	})
}

func (r Revisions) bootOf(ctx context.Context, group model.GroupView, instance model.Instance) (model.Boot, error) {
	if instance.Digest == group.Template.Digest && group.Bootable() {
		boot := group.Boot()
		boot.Overrides = typesOf(group, instance.Digest)
		return boot, nil
	}
	template, err := r.aws.Template(ctx, instance.Revision)
	if err != nil {
		return model.Boot{}, err
	}
	boot := model.Boot{UserData: template.UserData, Image: template.Image, Revision: instance.Revision, Digest: instance.Digest, Overrides: typesOf(group, instance.Digest)}
	boot.Config, err = r.configOf(ctx, group, template.ConfigHash)
	return boot, err
}

// typesOf returns the instance types of a mixed group, for an earlier revision. AWS keeps no history of them, so if they have
// changed since, it goes by what that revision's instances are.
func typesOf(group model.GroupView, digest string) []string {
	var running []string
	hasChanged := false
	for _, instance := range model.Where(group.Instances, func(i model.Instance) bool { return i.Digest == digest }) {
		running = append(running, instance.Type)
		hasChanged = hasChanged || !slices.Contains(group.Overrides, instance.Type)
	}
	if len(group.Overrides) == 0 || !hasChanged {
		return group.Overrides
	}
	slices.Sort(running)
	return slices.Compact(running)
}

// configOf returns nil if no copy is left.
func (r Revisions) configOf(ctx context.Context, group model.GroupView, hash string) ([]byte, error) {
	kept, err := r.journal.Kept(ctx, keptName(hash))
	if err != nil && !errors.Is(err, state.ErrNotFound) {
		return nil, err
	}
	isIt := func(raw []byte) bool { return model.NodeConfig{Raw: raw}.Hash() == hash }
	copies := [][]byte{group.Config.Raw, kept}
	if !slices.ContainsFunc(copies, isIt) {
		// A role may not be allowed to read them, which is the same as a bucket that keeps none.
		if copies, err = r.aws.EarlierVersions(ctx, strings.TrimSuffix(r.cluster.ConfigBase, "/")+"/"+group.Key("nodeupconfig.yaml")); fault.IsTransient(err) {
			return nil, err
		}
	}
	if i := slices.IndexFunc(copies, isIt); i >= 0 {
		return copies[i], nil
	}
	return nil, ctx.Err()
}

// whole gives a boot the digest of its template version, or none if that version can no longer be used.
func (r Revisions) whole(ctx context.Context, group model.Group, boot model.Boot) (model.Boot, error) {
	if group.Karpenter {
		return boot, nil
	}
	template, errTemplate := r.aws.Template(ctx, boot.Revision)
	live, errLive := r.reader.Cloud.ScalingGroups(ctx, []model.Group{group})
	if boot.Digest = template.Digest; !model.IsSameTemplate(boot.Revision, live[group.Name].Template.Revision) {
		boot.Digest = ""
	} else {
		boot.NodeTags = template.NodeTags
	}
	return boot, cmp.Or(errTemplate, errLive)
}

// Previous is what a group's nodes ran before a run changed it. It is false for a group that the run has not changed.
func (s Saved) Previous(run *state.Run, group model.GroupView) (boot model.Boot, wasChanged bool) {
	published := s.Groups[group.Name]
	ran := model.Where(s.Ran[group.Name], func(boot model.Boot) bool { return !isRejected(run, boot.Digest) })
	if hasPublishedFor(run, group, published) {
		boot = append(ran, published)[0]
		return boot, !isRejected(run, boot.Digest)
	}
	// Someone else had published it, and the run has only replaced the nodes.
	isEarlier := func(boot model.Boot) bool {
		return boot.Digest != published.Digest || !slices.Equal(boot.Overrides, published.Overrides)
	}
	switch i := slices.IndexFunc(ran, isEarlier); {
	case !hasRolled(run, group.Group):
		return published, group.IsHalfDone()
	case i >= 0:
		return ran[i], true
	}
	// If it has only replaced what was taken back, there is nothing to go back to, and no reason to go back further.
	return published, group.IsHalfDone() || len(ran) < len(s.Ran[group.Name])
}

// PreviousServer is what a group of the control plane ran before a hop.
func (s Saved) PreviousServer(run *state.Run, group string) model.Boot {
	return append(model.Where(s.Ran[group], func(boot model.Boot) bool { return !isRejected(run, boot.Digest) }), s.Groups[group])[0]
}

func isRejected(run *state.Run, digest string) bool {
	return digest != "" && slices.ContainsFunc(run.Rejected, func(r state.Rejection) bool { return r.Digest == digest })
}

func rejectedDigests(run *state.Run) (digests []string) {
	for _, rejection := range model.Where(run.Rejected, func(r state.Rejection) bool { return r.Digest != "" }) {
		digests = append(digests, rejection.Digest)
	}
	return digests
}

func hasPublishedFor(run *state.Run, group model.GroupView, before model.Boot) bool {
	switch {
	case !ChangedWorkers(run), run.Targets[group.Name].IsHeld:
		return false
	// Its abort has put it back.
	case slices.Contains(run.Restore.Groups, group.Name):
		return true
	// The journal does not have what was being published, nor Karpenter's script.
	case run.Expected.Changing == string(model.NodesPhase), group.Karpenter:
		return IsChosen(run.Options, group.Group) || !group.Launches(before)
	// Nor has it a mixed group's instance types.
	case run.Targets[group.Name].IsNew && !group.HasTypesOf(before):
		return true
	}
	return run.Expected.Templates[group.Name].Revision != before.Revision
}

func hasRolled(run *state.Run, group model.Group) bool {
	if slices.ContainsFunc(run.Progress.Rolls, func(roll state.Roll) bool { return roll.Group == group.Name && roll.Replaced > 0 }) {
		return true
	}
	return ChangedWorkers(run) && IsChosen(run.Options, group)
}
