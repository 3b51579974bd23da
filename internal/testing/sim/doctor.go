package sim

import (
	"context"
	"fmt"
	"slices"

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

func (k kube) DaemonSetFaults(ctx context.Context, name string) (map[string]string, error) {
	return ask(ctx, k.Process, func(w *World) map[string]string {
		broken := w.Knobs.BrokenDaemonSet
		if broken != nil && slices.ContainsFunc(w.nodes(), func(node *model.Node) bool { return node.Name == name && broken(*node) }) {
			return map[string]string{"agent": "DaemonSet agent has no Ready pod on " + name}
		}
		return nil
	})
}
