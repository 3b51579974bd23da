package steps

import (
	"context"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func nothingToUndo(_ context.Context, run *state.Run) (bool, error) { return len(run.Undo) == 0, nil }

func (u *Upgrade) resumeAutoscalers(ctx context.Context, s *orchestrator.Session) error {
	return u.control(s).Restore(ctx)
}
