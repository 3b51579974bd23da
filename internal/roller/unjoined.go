package roller

import (
	"context"
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/drain"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const terminateTimeout = 5 * time.Minute

// ReplaceUnjoined ends an instance that has no Node, and so needs no drain. It works while the API is down, unless
// etcd has other members to ask. If etcd cannot spare the instance, it says why.
func (e *Engine) ReplaceUnjoined(ctx context.Context, group model.Group, id, what string) (blocked string, err error) {
	blocked, err = e.mayTerminate(ctx, group)
	if err != nil {
		return "", err
	}
	if blocked != "" {
		return blocked, nil
	}
	err = e.Run.Change(ctx, what, terminateTimeout, func(ctx context.Context) (err error) {
		blocked, err = e.terminate(ctx, group, id, throughEC2)
		return err
	})
	return blocked, err
}

// ReplaceStranded ends the instances that can never join, as far as etcd allows, and returns their IDs.
func (e *Engine) ReplaceStranded(ctx context.Context, groups []model.Group) (replaced []string, err error) {
	view, err := e.Reader.View(ctx, groups)
	if err != nil {
		return nil, err
	}
	for _, group := range view.Groups {
		stranded, err := model.StillAlive(ctx, e.Reader.Cloud, group.Group, view.Stranded(group))
		if err != nil {
			return replaced, err
		}
		for _, instance := range stranded {
			blocked, err := e.replaceOneStranded(ctx, group.Group, instance)
			if err != nil {
				return replaced, err
			}
			if blocked == "" {
				replaced = append(replaced, instance.ID)
			}
		}
	}
	return replaced, nil
}

// replaceOneStranded cannot tell an instance that never joined from an old one whose Node was deleted.
func (e *Engine) replaceOneStranded(ctx context.Context, group model.Group, instance model.Instance) (blocked string, err error) {
	// What waits in a warm pool is replaced by every upgrade, which is no cure.
	if !e.Options.NoHeal || instance.State == model.Warmed {
		what := fmt.Sprintf("Replacing %s in %s: it has no Node, and was launched for a configuration that is gone", instance.ID, group.Name)
		return e.ReplaceUnjoined(ctx, group, instance.ID, what)
	}
	// The advice below is no safer than the act.
	blocked, err = e.Quorum.Check(ctx, group)
	if err != nil {
		return "", err
	}
	if blocked != "" {
		return blocked, nil
	}
	return "", fault.New(fault.Failed, "%s of %s can never join, and was not replaced, because of --heal=false", instance.ID, group.Name).
		WithFix("Run `aws ec2 terminate-instances --instance-ids %s`.", model.ShellQuote(instance.ID))
}

// replaceStranded acts on what the snapshot suggests, after a live look.
func (f *fleet) replaceStranded(ctx context.Context) error {
	if time.Since(f.strandedAt) < drain.RetryAfter {
		return nil
	}
	f.strandedAt = time.Now()
	for _, g := range f.groups {
		if g.needsRead {
			continue
		}
		suspects := model.Where(g.running, seemsStranded)
		if len(suspects) == 0 {
			continue
		}
		blocked, err := f.Quorum.Check(ctx, g.Group)
		if err != nil {
			return err
		}
		for _, m := range suspects {
			m.keptBecause, g.counted = blocked, nil
		}
		if blocked != "" {
			continue
		}
		replaced, err := f.ReplaceStranded(ctx, []model.Group{g.Group})
		for _, id := range replaced {
			m := g.instance(id)
			m.ID = id
			m.noteGone()
		}
		g.sort()
		g.readAgain()
		if err != nil {
			return err
		}
	}
	return nil
}

func seemsStranded(m *instance) bool {
	switch {
	case m.drain != nil:
		return false
	case m.node() != nil:
		return false
	}
	return m.group.Strands(m.Instance)
}
