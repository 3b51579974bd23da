package steps

import (
	"context"
	"fmt"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// serversBack takes the control plane to its earlier revisions.
type serversBack struct{ hop }

func isServer(g model.Group) bool { return g.Role.ServesAPI() }
func isWorker(g model.Group) bool { return g.Role == model.Worker }

// hold leaves some groups as they are, whatever the run wants of them in the end.
func (u *Upgrade) hold(side func(model.Group) bool) (release func()) {
	all := u.Cluster
	u.Cluster = all.Holding(side)
	return func() { u.Cluster = all }
}

// HoldOtherSide is for whoever acts on a rollback of the control plane from outside its steps.
func (u *Upgrade) HoldOtherSide(run *state.Run) {
	switch current, _ := currentHop(run); {
	case !u.CheckScope().TakesServersBack:
	case current != run.To:
		u.hold(isServer)
	case !run.Started(idUpdateNodes, current):
		u.hold(isWorker)
	}
}

func (h hop) holding(side func(model.Group) bool, list ...step) []step {
	for i, s := range list {
		list[i].holds = func(ctx context.Context, run *state.Run) (bool, error) {
			defer h.hold(side)()
			return s.holds(ctx, run)
		}
		list[i].run = func(ctx context.Context, session *orchestrator.Session) error {
			defer h.hold(side)()
			return s.run(ctx, session)
		}
	}
	return list
}

// unlessDown passes over what needs the API, in the one case in which the rollback goes on without it.
func (h serversBack) unlessDown(run runFunc) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		if h.IsOnlyServerDown(ctx) {
			return nil
		}
		return run(ctx, s)
	}
}

func (h serversBack) snapshotStep() step {
	return step{idSnapshot, "save the cluster's spec", always, inTurn(h.saveSpec, h.unlessDown(inTurn(h.ignoreExistingFaults, h.noteBaseline)))}
}

// awaitWorkers is what keeps an API server from falling behind a kubelet, so no journal entry is trusted for it.
func (h serversBack) awaitWorkers(ctx context.Context, s *orchestrator.Session) error {
	return s.Wait(ctx, "every worker to be at "+h.id()+" or older", model.LongestHook+h.timeout(), func(ctx context.Context) (string, error) {
		groups, err := h.Groups(ctx, h.Cluster.GroupsOf(model.Worker))
		var nodes []model.Node
		if err == nil && !h.IsOnlyServerDown(ctx) {
			nodes, err = h.Kube.Nodes(ctx)
		}
		if err != nil {
			return "", err
		}
		view := model.NewView(groups, nodes)
		for _, group := range groups {
			if view.IsAheadOf(group, h.Version) {
				return "", fault.New(fault.Failed, "%s is newer than %s, so the control plane cannot go back", group.Name, h.Version).
					WithFix("End this run with `kops-safe-upgrade abort`, and run `kops-safe-upgrade rollback --control-plane` again.")
			}
		}
		// A lifecycle hook keeps such a node running, though its group no longer has it.
		for _, node := range nodes {
			if node.Ready && !node.ServesAPI && h.Version.Before(node.Kubelet) {
				return fmt.Sprintf("node %s runs %s", node.Name, node.Kubelet), nil
			}
		}
		return "", nil
	})
}

func (h serversBack) rollStep() step {
	roll := func(ctx context.Context, s *orchestrator.Session) error {
		engine := h.engine(s, idRollControlPlane)
		engine.BeforeServer = func(ctx context.Context) error { return h.askAgain(ctx, s) }
		return engine.RollControlPlane(ctx, model.View.Outdated)
	}
	return step{idRollControlPlane, "replace the control plane, a sick machine first", h.isRolled, inTurn(h.hooks().catchUp, onlyServer(h).replaceIfDead, roll)}
}

func (h serversBack) isRolled(ctx context.Context, run *state.Run) (bool, error) {
	groups, err := h.Groups(ctx, h.Cluster.APIGroups())
	return len(model.NewView(groups, nil).GroupsWith(model.View.Outdated)) == 0, err
}

// askAgain covers what has been written since the plan, by the API servers that are still new.
func (h serversBack) askAgain(ctx context.Context, s *orchestrator.Session) error {
	report := checks.RunOnly(h.factsLeft(ctx, s.Run()), []string{checks.ObjectsAccepted})
	if err := report.Outage(); err != nil {
		return err
	}
	if err := report.Err(); err != nil {
		return err
	}
	return statefulSets(h).hold(ctx, s)
}

func standingOfServersBack(records []state.Step) string {
	sentence := "Nothing has been changed."
	for _, step := range model.Where(records, func(step state.Step) bool { return !step.StartedAt.IsZero() }) {
		switch {
		case step.ID == idGiveBack && sentence == "Nothing has been changed.":
			sentence = podsGivenBack
		case step.ID == idUpdateNodes && sentence == podsGivenBack:
			sentence = "The workers are going back; the control plane is as it was."
		case step.ID == idSetVersion:
			sentence = "The spec is set back, or is being set back; no control-plane node has been replaced."
		case step.ID == idRollControlPlane && step.State != state.StepDone:
			sentence = "The control plane is going back to " + step.Hop + "."
		case step.ID == idRollControlPlane:
			sentence = "The control plane is back at " + step.Hop + "."
		}
	}
	return sentence
}
