package sim

import (
	"cmp"
	"context"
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

func (k kube) RestartUnreadyPod(ctx context.Context, namespace, name, _ string) (refusal error) {
	err := k.tell(ctx, "restart pod", func(w *World) {
		refusal = w.pods().Restart(model.Ref{Namespace: namespace, Name: name})
		if !w.Knobs.Incurable {
			w.Knobs.Finding = nil
		}
	})
	return cmp.Or(err, refusal)
}
