package roller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// AWS has no watch. A group with work in flight is read when a Node comes or goes, and otherwise at these intervals.
const (
	refreshAtMost = time.Second
	// refreshSoon applies while only AWS can end a wait.
	refreshSoon = 3 * time.Second
	refreshIdle = 15 * time.Second
)

type group struct {
	Group
	desired int
	// machines has all that AWS lists, less those that we terminated.
	machines []*machine
	known    map[string]*machine
	// stale has the machines left to replace, and draining those of them that we have cordoned.
	stale, draining []*machine
	// counted is its capacity, until that may have changed.
	counted *capacity
	// zoneSizes is how many members each zone had when the roll began.
	zoneSizes map[string]int

	// active is set from the first change to the group until it is at full strength with nothing in flight.
	active bool
	// outdated is set when AWS must be read again, and awaitsAWS while that is worth doing often.
	outdated, awaitsAWS bool
	// waitsFor is the capacity that the group lacks, and has lacked without progress since waitingSince.
	waitsFor     string
	waitingSince time.Time
}

type machine struct {
	live.Machine
	stale bool
	// proven is set once a new node has been seen Ready with its DaemonSets.
	proven bool
	// These remember our own writes, which reads may not show at once.
	marked, detached, cordoned, terminated bool
	drain                                  *drain
}

func (m *machine) isDetached() bool {
	return m.detached || m.Phase == live.Detaching || m.Phase == live.Detached
}

func newGroup(config Group) *group {
	g := &group{Group: config, known: map[string]*machine{}, outdated: true}
	for _, id := range config.Stale {
		g.known[id] = &machine{stale: true}
	}
	return g
}

func (g *group) isWatched() bool { return g.active || g.waitsFor != "" }

// refresh reads the groups that need it, in one batch.
func (r *roll) refresh(ctx context.Context) (bool, error) {
	age := time.Since(r.refreshed)
	due := slices.ContainsFunc(r.groups, func(g *group) bool {
		return g.outdated && age >= refreshAtMost ||
			g.isWatched() && (age >= refreshIdle || g.awaitsAWS && age >= refreshSoon || r.newcomer && age >= refreshAtMost)
	})
	if !due {
		return false, nil
	}
	groups := model.Where(r.groups, func(g *group) bool { return g.isWatched() || g.outdated })
	names := make([]model.Group, len(groups))
	for i, g := range groups {
		names[i] = g.Group.Group
	}
	pools, err := r.Cloud.Pools(ctx, names)
	if err != nil {
		return false, err
	}
	for _, g := range groups {
		pool, exists := pools[g.Name]
		if !exists {
			return false, fmt.Errorf("the Auto Scaling group of %s is gone", g.Name)
		}
		g.update(pool)
		for _, m := range g.machines {
			r.groupOf[m.ID] = g
		}
	}
	r.refreshed, r.newcomer = time.Now(), false
	return true, nil
}

func (g *group) update(pool live.Pool) {
	g.desired, g.machines, g.outdated, g.awaitsAWS = pool.Desired, nil, false, false
	for _, listed := range pool.Machines {
		if g.known[listed.ID] == nil {
			g.known[listed.ID] = &machine{}
		}
		m := g.known[listed.ID]
		m.Machine = listed
		g.machines = append(g.machines, m)
	}
	if g.zoneSizes == nil {
		g.zoneSizes = map[string]int{}
		for _, m := range g.machines {
			if m.Phase == live.InService || m.Phase == live.Launching {
				g.zoneSizes[m.Zone]++
			}
		}
	}
	g.sort()
}

// sort files the machines anew, after a change to any of them.
func (g *group) sort() {
	g.machines = slices.DeleteFunc(g.machines, func(m *machine) bool { return m.terminated })
	g.stale, g.draining, g.counted = nil, nil, nil
	for _, m := range g.machines {
		if m.stale {
			g.stale = append(g.stale, m)
			g.active = g.active || m.isDetached()
		}
		if m.drain != nil && !m.drain.failed {
			g.draining = append(g.draining, m)
		}
	}
}
