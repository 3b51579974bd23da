package steps

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// tagTime is three times the five minutes that AWS allows for a write to EC2 to show.
const tagTime = 15 * time.Minute

// detachments lets the journal stand in for kops's tag until EC2 shows that. Without either, a detached instance is nobody's,
// and a run would end with it still running.
type detachments struct {
	mu sync.Mutex
	// since is the journal's Detached.
	since map[string]time.Time
}

// knowDetached has every read of the groups include what a run has detached.
func (u *Upgrade) knowDetached(run *state.Run) {
	u.detached.since = run.Detached
	u.Cloud, u.Roller.Cloud = claimingCloud{u.Cloud, &u.detached}, claimingRollerCloud{u.Roller.Cloud, &u.detached}
}

// record must come before the instances are detached.
func (d *detachments) record(s *orchestrator.Session, ids ...string) error {
	return d.update(s, func(since map[string]time.Time) {
		for _, id := range ids {
			since[id] = time.Now().UTC()
		}
	})
}

// shrink detaches an instance, and its group then wants one less.
func (d *detachments) shrink(ctx context.Context, s *orchestrator.Session, restorer Restorer, group model.Group, id string) error {
	if err := d.record(s, id); err != nil {
		return err
	}
	return restorer.DetachAndShrink(ctx, group, id)
}

// forget is for an instance that is back in its group.
func (d *detachments) forget(s *orchestrator.Session, id string) error {
	return d.update(s, func(since map[string]time.Time) { delete(since, id) })
}

func (d *detachments) update(s *orchestrator.Session, change func(map[string]time.Time)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	recent := map[string]time.Time{}
	for id, since := range d.since {
		if time.Since(since) < tagTime {
			recent[id] = since
		}
	}
	change(recent)
	d.since = recent
	return s.Record(func(run *state.Run) { run.Detached = recent })
}

func (d *detachments) claim(groups map[string]model.ScalingGroup) map[string]model.ScalingGroup {
	d.mu.Lock()
	defer d.mu.Unlock()
	isOurs := func(instance model.Instance) bool { return time.Since(d.since[instance.ID]) < tagTime }
	for name, group := range groups {
		group.Instances = slices.Concat(group.Instances, model.Where(group.Untagged, isOurs))
		groups[name] = group
	}
	return groups
}

type claimingCloud struct {
	Cloud
	detached *detachments
}

func (c claimingCloud) ScalingGroups(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	found, err := c.Cloud.ScalingGroups(ctx, groups)
	return c.detached.claim(found), err
}

type claimingRollerCloud struct {
	roller.Cloud
	detached *detachments
}

func (c claimingRollerCloud) Instances(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	found, err := c.Cloud.Instances(ctx, groups)
	return c.detached.claim(found), err
}
