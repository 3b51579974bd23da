package publish

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// Restorer puts back bytes that kops once published. It is the only way in which we publish without kops.
type Restorer interface {
	PutFile(ctx context.Context, key string, body []byte) error
	AddTemplateVersion(ctx context.Context, group model.GroupView, boot model.Boot) error
	SetInstanceTypes(ctx context.Context, group model.Group, types []string) error
	SetNodeTags(ctx context.Context, group model.GroupView, tags model.NodeTags) error
	SetAddonHash(ctx context.Context, from, to string) error
}

// restores holds in a rollback even if its groups have been deleted since.
func (p *Publisher) restores() bool {
	return p.OnlyRestores || len(p.Cluster.Restored()) > 0
}

// Boots reads what each group launches now, by name. It leaves out one that cannot boot.
func (p *Publisher) Boots(ctx context.Context) (map[string]model.Boot, error) {
	groups, err := p.Reader.Groups(ctx, p.Cluster.KubeletGroups())
	if err != nil {
		return nil, err
	}
	boots := map[string]model.Boot{}
	for _, group := range model.Where(groups, model.GroupView.Bootable) {
		boot := group.Boot()
		boot.SavedAt = time.Now().UTC()
		if group.Karpenter && p.Cluster.HasGeneratedPools(p.KopsVersion) {
			addon, manifest, err := p.karpenterAddon(ctx)
			if err != nil {
				return nil, err
			}
			boot.Addon = &model.PublishedAddon{Addon: addon, Manifest: manifest}
		}
		boots[group.Name] = boot
	}
	return boots, nil
}

// write is one of a direct restore.
type write struct {
	address string
	do      func(context.Context) error
}

// restoreWrites lists those that are still to be made.
func (p *Publisher) restoreWrites(ctx context.Context) (writes []write, err error) {
	groups, err := p.Reader.Groups(ctx, p.Cluster.Restored())
	if err != nil {
		return nil, err
	}
	if writes, err = p.etcdWrites(ctx, groups); err != nil {
		return nil, err
	}
	put := func(address, key string, body []byte) { writes = append(writes, p.putFile(address, key, body)) }
	for _, group := range groups {
		boot := *group.Goal.Restore
		if !bytes.Equal(group.Config.Raw, boot.Config) {
			put("nodeupconfig-"+group.Name, group.Key("nodeupconfig.yaml"), boot.Config)
		}
		// The group's own tags beat its template's. They go first, since only the template tells that they differ.
		if boot.NodeTags != nil && !maps.Equal(group.Template.NodeTags, boot.NodeTags) {
			writes = append(writes, write{"AutoscalingGroup/" + group.ASG + ":tags", func(ctx context.Context) error { return p.Restorer.SetNodeTags(ctx, group, boot.NodeTags) }})
		}
		switch {
		case group.HasTemplateOf(boot):
		case group.Template.Revision == "":
			put("nodeupscript-"+group.Name, group.Key("nodeupscript.sh"), boot.UserData)
		default:
			writes = append(writes, write{"LaunchTemplate/" + group.ASG, func(ctx context.Context) error { return p.Restorer.AddTemplateVersion(ctx, group, boot) }})
		}
		if !group.HasTypesOf(boot) {
			writes = append(writes, write{"AutoscalingGroup/" + group.ASG, func(ctx context.Context) error { return p.Restorer.SetInstanceTypes(ctx, group.Group, boot.Overrides) }})
		}
	}
	saved := p.savedAddon()
	if saved == nil {
		return writes, nil
	}
	live, manifest, err := p.karpenterAddon(ctx)
	if !bytes.Equal(manifest, saved.Manifest) {
		put("addons-"+saved.Name, saved.Key(), saved.Manifest)
	}
	if live.Hash != saved.Hash {
		writes = append(writes, write{"ManagedFile/addons-bootstrap", func(ctx context.Context) error { return p.Restorer.SetAddonHash(ctx, live.Hash, saved.Hash) }})
	}
	return writes, err
}

func (p *Publisher) putFile(address, key string, body []byte) write {
	return write{"ManagedFile/" + address, func(ctx context.Context) error { return p.Restorer.PutFile(ctx, key, body) }}
}

// etcdWrites put the earlier manifests back before a machine is replaced, if kops renders just those from the spec.
// Any that it does not render may be unable to run today's etcd.
func (p *Publisher) etcdWrites(ctx context.Context, groups []model.GroupView) (writes []write, err error) {
	groups = model.Where(groups, func(g model.GroupView) bool { return g.Goal.Restore.EtcdDigest != g.Config.Etcd.Digest() })
	if !p.SetsSpecBack || len(groups) == 0 {
		return nil, nil
	}
	// If kops refuses the spec, nothing is rendered. That must not block the way back.
	future, err := p.Future(ctx)
	if fault.IsTransient(err) || ctx.Err() != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	for _, group := range groups {
		rendered := future.Groups[group.Name].Etcd
		if rendered.Digest() != group.Goal.Restore.EtcdDigest {
			continue
		}
		for _, etcd := range slices.Sorted(maps.Keys(rendered)) {
			if !model.SameButForBookkeeping(string(group.Config.Etcd[etcd]), string(rendered[etcd])) {
				writes = append(writes, p.putFile(group.EtcdTask(etcd), group.EtcdKey(etcd), rendered[etcd]))
			}
		}
	}
	return writes, nil
}

// savedAddon is Karpenter's, if that is being restored.
func (p *Publisher) savedAddon() *model.PublishedAddon {
	return ptr.Deref(p.Cluster.KarpenterGoal().Restore, model.Boot{}).Addon
}

func (p *Publisher) restoreChanges(ctx context.Context) (changes model.Changes, err error) {
	writes, err := p.restoreWrites(ctx)
	for _, w := range writes {
		changes = append(changes, model.Change{Address: w.address, Action: "update", Kind: model.Content})
	}
	return changes, err
}

func (p direct) restore(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
	writes, err := p.restoreWrites(ctx)
	if err != nil {
		return err
	}
	err = p.publish(ctx, s, "Putting the earlier configuration back", func(ctx context.Context) error {
		for _, w := range writes {
			s.Log().Info("  " + w.address)
			if err := w.do(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return p.Confirm(ctx, s, phase)
}

// UpdateAddons has kops publish all that goes with the version which the spec is back at. It does so only if kops would leave
// every group as it is now, since it may render them otherwise than they were.
func (p *Publisher) UpdateAddons(ctx context.Context, s *orchestrator.Session) error {
	scope := model.Scope{Phase: model.NodesPhase}
	changes, err := p.Kops.DryRun(ctx, scope)
	if fault.IsTransient(err) || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	if err != nil {
		return s.Note("kops's addons stay, since its dry run fails: " + err.Error())
	}
	changes = changes.Of(model.Content, model.Routine, model.Unrelated, model.Destructive, model.Forbidden)
	others := model.Where(changes, func(c model.Change) bool {
		isRoutineFile := c.IsOfFile() && (c.Kind == model.Content || c.Kind == model.Routine)
		return !isRoutineFile || slices.ContainsFunc(p.Cluster.Groups, c.IsOf) || slices.ContainsFunc(p.Cluster.Groups, c.ChangesEtcdOf)
	})
	if len(others) > 0 {
		return s.Note("kops's addons stay, since its update would also " + model.Brief(model.Changes(others).Strings()))
	}
	if len(changes) > 0 {
		if _, err := p.Expect(ctx, s, Changing(scope.Phase)); err != nil {
			return err
		}
		if err := s.ChangeWhole(ctx, "Publishing the addons with kops update", updateTimeout, func(ctx context.Context) error { return p.Kops.Update(ctx, scope) }); err != nil {
			return err
		}
	}
	return p.Confirm(ctx, s, scope.Phase)
}
