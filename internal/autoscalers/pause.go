package autoscalers

import (
	"context"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// ReleaseScaleDown lets cluster-autoscaler remove workers again, while the run is paused.
func (c Control) ReleaseScaleDown(ctx context.Context) error {
	return c.undo(ctx, func(undo state.Undo) bool { return undo == scaleDownHold })
}
