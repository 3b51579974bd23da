package roller

import (
	"context"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// controlPlaneReplacer replaces the machines that run API servers in place, one at a time.
type controlPlaneReplacer struct {
	*groupReplacer
	// kops drains them, if the user has left that to it.
	kops *kopsReplacer
}

func (s *controlPlaneReplacer) follow() error { return s.kops.follow() }
func (s *controlPlaneReplacer) isBusy() bool  { return s.kops.isBusy() || s.isDraining() }

// inTurn returns the one group that may begin something. One that is suspect and sick goes first, and then any that is half done.
func (s *controlPlaneReplacer) inTurn() []*group {
	groups := model.Where(s.groups, func(g *group) bool { return len(g.stale) > 0 })
	if slices.Contains(groups, s.sick) && !s.isDraining() {
		return []*group{s.sick}
	}
	if i := slices.IndexFunc(groups, isBegun); i >= 0 {
		return groups[i : i+1]
	}
	return groups[:min(1, len(groups))]
}

func isBegun(g *group) bool {
	return slices.ContainsFunc(g.stale, func(m *instance) bool { return m.begun })
}

func (s *controlPlaneReplacer) begin(ctx context.Context, r *round) {
	// The control plane's gate has seen each group at full strength.
	for _, g := range s.groups {
		if len(g.stale) == 0 {
			g.active = false
		}
	}
	if turn := s.inTurn(); slices.ContainsFunc(turn, (*group).isLeftToKops) {
		s.kops.beginIn(ctx, r, turn)
	} else {
		s.beginIn(ctx, r, turn)
	}
}

func (*controlPlaneReplacer) kind() CanaryKind                  { return controlPlaneKind }
func (*controlPlaneReplacer) canaries() canaries                { return nil }
func (*controlPlaneReplacer) beginBake(context.Context, *round) {}

// bakeState takes the first node for the first wave, which needs no help.
func (s *controlPlaneReplacer) bakeState(bakes Bakes) bakeState {
	if hasReplaced(bakes, s.groups) {
		return waveDone
	}
	return noBake
}
