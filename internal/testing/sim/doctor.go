package sim

import (
	"context"
	"errors"
	"fmt"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

type doctor struct{ *Process }

func (d doctor) Examine(ctx context.Context) ([]model.Finding, error) {
	return ask(ctx, d.Process, func(w *World) []model.Finding {
		if w.Knobs.Finding == nil {
			return nil
		}
		finding := *w.Knobs.Finding
		// Each restart makes a new pod.
		finding.Key = fmt.Sprint(finding.ID, w.counts["restart pod"])
		return []model.Finding{finding}
	})
}

func (k kube) RestartUnreadyPod(ctx context.Context, _, _, _ string) error {
	return k.tell(ctx, "restart pod", func(w *World) {
		if !w.Knobs.Incurable {
			w.Knobs.Finding = nil
		}
	})
}

// DaemonSetFaults is part of a released interface. No step calls it.
func (kube) DaemonSetFaults(context.Context, string) (map[string]string, error) {
	return nil, errors.ErrUnsupported
}
