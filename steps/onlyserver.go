package steps

import (
	"context"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// onlyServer sees to a control plane of one node, whose failure takes the API with it.
type onlyServer struct{ hop }

// IsOnlyServerDown holds if there is one control-plane node, and it does not serve the API. A silence could also be our own
// network's, so its load balancer must agree.
func (u *Upgrade) IsOnlyServerDown(ctx context.Context) bool {
	const patience = 30 * time.Second
	if len(u.Cluster.APIGroups()) != 1 {
		return false
	}
	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := u.Roller.Kube.ServerNodes(asking); !fault.IsTransient(err) && asking.Err() == nil {
		return false
	}
	groups, err := u.Groups(ctx, u.Cluster.APIGroups())
	if err != nil {
		return false
	}
	targets, err := u.Roller.Cloud.Targets(ctx, groups[0].LoadBalancers)
	return err == nil && !targets.HasHealthy()
}

// suspects are its outdated machines in a rollback, and otherwise those whose revision has been corrected. It asks only AWS.
func (h onlyServer) suspects(ctx context.Context, run *state.Run) ([]model.Instance, error) {
	areAll := h.program().engine.ServersAreSuspect
	if len(h.Cluster.APIGroups()) != 1 || !areAll && len(run.Rejected) == 0 {
		return nil, nil
	}
	groups, err := h.Groups(ctx, h.Cluster.APIGroups())
	if err != nil {
		return nil, err
	}
	outdated := model.NewView(groups, nil).Outdated(groups[0])
	return model.Where(outdated, func(instance model.Instance) bool { return areAll || isRejected(run, instance.Digest) }), nil
}

// replaceIfDead ends the only control-plane machine with no drain, if that is the reason why there is no API to drain it with.
func (h onlyServer) replaceIfDead(ctx context.Context, s *orchestrator.Session) error {
	// An API server that restarts is silent for less than this.
	const deadAfter = time.Minute
	began := time.Now()
	return s.Wait(ctx, "the only control-plane node", deadAfter+h.timeout(), func(ctx context.Context) (string, error) {
		suspects, err := h.suspects(ctx, s.Run())
		if err != nil || len(suspects) == 0 {
			return "", err
		}
		if !h.IsOnlyServerDown(ctx) {
			_, err := h.Roller.Kube.ServerNodes(ctx)
			return "", err
		}
		if time.Since(began) < deadAfter {
			return suspects[0].ID + " does not serve the API. If that lasts for a minute, it is replaced with no drain", nil
		}
		return h.engine(s, idRollControlPlane).ReplaceUnjoined(ctx, h.Cluster.APIGroups()[0], suspects[0].ID, "Terminating "+suspects[0].ID+", which does not serve the API")
	})
}
