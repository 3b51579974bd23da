package sim

import (
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

type restorer struct{ *Process }

func (r restorer) PutFile(ctx context.Context, key string, body []byte) error {
	return r.perform(ctx, []task{{model.Change{Address: key}, func(w *World) {
		if i := slices.IndexFunc(w.groups, func(g *group) bool { return g.EtcdKey("main") == key }); i >= 0 {
			w.groups[i].publishEtcd(body)(w)
			return
		}
		switch path.Base(key) {
		case "nodeupconfig.yaml":
			w.group(path.Base(path.Dir(key))).publishConfig(body)
		case "nodeupscript.sh":
			w.pool.group.addTemplate(body, w.pool.group.image, w.pool.group.machineType)
		default:
			publishKarpenter(body)(w)
		}
	}}})
}

func (r restorer) AddTemplateVersion(ctx context.Context, group model.GroupView, boot model.Boot) error {
	return r.change(ctx, "restore template", func(w *World) {
		g := w.group(group.Name)
		source := g.template(g.launches)
		if boot.Digest != "" {
			source = w.templateOf(boot.Revision)
		}
		g.addTemplate(boot.UserData, boot.Image, source.InstanceType)
	})
}

func (restorer) SetInstanceTypes(context.Context, model.Group, []string) error {
	return errors.New("no group of this world is mixed")
}

func (restorer) SetNodeTags(context.Context, model.GroupView, model.NodeTags) error {
	return errors.New("no group of this world has tags")
}

func (r restorer) SetAddonHash(ctx context.Context, from, to string) error {
	return r.change(ctx, "restore addon", func(w *World) {
		for _, a := range model.Where(w.addons, func(a *addon) bool { return a.wanted == from }) {
			publishAddon(a, to)(w)
		}
	})
}

func (r restorer) SetMaxSize(ctx context.Context, group model.Group, size int) error {
	return r.change(ctx, "set max size", func(w *World) {
		g := w.group(group.Name)
		g.maxSize = size
		if size < g.desired {
			w.breach("forced eviction: the maximum size of %s was set below its desired capacity", g.Name)
		}
	})
}

func (r restorer) Grow(ctx context.Context, group model.Group, desired, maxSize int) error {
	return r.change(ctx, "grow", func(w *World) {
		g := w.group(group.Name)
		g.desired, g.maxSize = desired, max(desired, maxSize)
	})
}

func (r restorer) Attach(ctx context.Context, _ model.Group, id string) error {
	return r.write(ctx, AWS, "attach", func(w *World) error {
		i := w.instance(id)
		if !i.detached || i.group.desired >= i.group.maxSize {
			return fault.Transient(errors.New("it is attached already, or its group is at its maximum size"))
		}
		i.detached = false
		i.group.desired++
		return nil
	})
}

func (r restorer) DetachAndShrink(ctx context.Context, _ model.Group, id string) error {
	return r.change(ctx, "detach and shrink", func(w *World) {
		i := w.instance(id)
		i.detached, i.tagged = true, time.Now()
		i.group.desired--
	})
}

func (r restorer) Untag(ctx context.Context, _ string) error {
	return r.change(ctx, "untag", func(*World) {})
}
