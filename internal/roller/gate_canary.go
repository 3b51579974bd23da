package roller

import (
	"context"
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// canaryGate opens once the canaries have been healthy for the whole of --soak, and the user's hook has passed them.
type canaryGate struct {
	run      Run
	kind     CanaryKind
	canaries canaries
	soak     time.Duration
	fix      string

	isDone bool
	health streak
	// found is the last look, and isSoaked is set if that needs only the hook.
	found    proof
	isSoaked bool
	passedAt time.Time
}

func newCanaryGate(f *fleet, wave firstWave) *canaryGate {
	g := &canaryGate{run: f.Run, kind: wave.kind(), canaries: wave.canaries(), soak: f.Options.Soak.Duration, fix: diagnoseFix}
	g.isDone = g.canaries == nil || f.Run.CanariesPassed(g.kind)
	if g.kind == KarpenterCanaries {
		g.fix = karpenterFix
	}
	return g
}

func (g *canaryGate) timeout() time.Duration {
	if g.isDone {
		return 0
	}
	return g.canaries.timeout() + g.soak
}

func (g *canaryGate) ask(context.Context) answer {
	if g.isDone {
		return answer{}
	}
	g.found, g.isSoaked = g.canaries.look(), false
	switch {
	case len(g.found.faults) > 0:
		g.health = streak{}
		return answer{wait: model.Brief(g.found.faults), isMoving: g.hasJustPassed()}
	case len(g.found.nodes) == 0:
		g.health = streak{}
		if g.found.partial {
			return answer{}
		}
	case g.health.lasts(true) < g.soak:
		return answer{wait: fmt.Sprintf("they are healthy, and must stay so for %s", g.soak)}
	}
	g.isSoaked = true
	// The hook may take hours, so nothing begins before another look at the cluster.
	return answer{wait: "they have passed", isMoving: true}
}

func (g *canaryGate) meanwhile(ctx context.Context, r *round) {
	if !g.isSoaked {
		g.canaries.launch(ctx, r)
		return
	}
	r.last = func(ctx context.Context) error {
		if err := g.run.PassCanaries(ctx, g.kind, g.found.nodes, !g.found.partial); err != nil {
			return err
		}
		g.isDone, g.health, g.passedAt = !g.found.partial, streak{}, time.Now()
		g.canaries.passed()
		return nil
	}
}

// hasJustPassed keeps the hook's time from counting against the canaries of another image.
func (g *canaryGate) hasJustPassed() bool { return time.Since(g.passedAt) < refreshSoon }
