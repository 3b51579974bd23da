package upgrade

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// A launch template that goes back a version is read again this often. After maxLag, someone has really put it back.
const rereadEvery, maxLag = 2 * time.Second, time.Minute

// monotonicCloud hides that EC2 can answer with an older launch template than it did a moment ago.
type monotonicCloud struct {
	steps.Cloud

	mu sync.Mutex
	// newest has the revision that each group was last known to have.
	newest map[string]string
}

func newMonotonicCloud(cloud steps.Cloud, known map[string]state.Template) *monotonicCloud {
	c := &monotonicCloud{Cloud: cloud, newest: map[string]string{}}
	for name, template := range known {
		c.newest[name] = template.Revision
	}
	return c
}

func (c *monotonicCloud) ScalingGroups(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	found, err := c.Cloud.ScalingGroups(ctx, groups)
	for deadline := time.Now().Add(maxLag); err == nil; {
		stale := c.findStale(groups, found, time.Now().After(deadline))
		if len(stale) == 0 {
			return found, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(rereadEvery):
		}
		var again map[string]model.ScalingGroup
		again, err = c.Cloud.ScalingGroups(ctx, stale)
		for _, group := range stale {
			delete(found, group.Name)
		}
		maps.Copy(found, again)
	}
	return nil, err
}

// findStale returns the groups whose reads are stale, unless all are to be believed, and remembers the others.
func (c *monotonicCloud) findStale(groups []model.Group, found map[string]model.ScalingGroup, believe bool) (stale []model.Group) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, group := range groups {
		switch scaling, exists := found[group.Name]; {
		case !exists:
		case isPutBack(group, scaling):
			c.newest[group.Name] = scaling.Template.Revision
		case !believe && model.IsNewer(c.newest[group.Name], scaling.Template.Revision):
			stale = append(stale, group)
		default:
			c.newest[group.Name] = scaling.Template.Revision
		}
	}
	return stale
}

// isPutBack holds where terraform has had the group name an earlier version, as the run wants.
func isPutBack(group model.Group, scaling model.ScalingGroup) bool {
	if !scaling.Pinned || group.Goal.Restore == nil {
		return false
	}
	return scaling.Template.Revision == group.Goal.Restore.Revision
}
