package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const (
	// refusalTimeout is for a budget that refuses a cure because a drain has just spent it.
	refusalTimeout = 5 * time.Minute
	// Cures are bounded for the whole run, over all its processes: one that does not help must not go on for ever.
	maxCuresOfAKind = 3
	maxCures        = 12
)

// doctor acts on what the diagnosis finds.
type doctor struct{ hop }

// watch looks for the cause of any trouble while a step rolls or waits. It shows each finding once,
// cures what is safe to cure, and stops the step as soon as a cause is known that will not clear by itself.
func (h doctor) watch(run runFunc) runFunc {
	return func(ctx context.Context, s *orchestrator.Session) error {
		var pace pacer
		var failure error
		firstSeen := map[string]time.Time{}
		examine := func(ctx context.Context) error {
			var findings []model.Finding
			pace.ifDue(func() { findings, failure = h.Doctor.Examine(ctx) })
			// A diagnosis that cannot be made stops an upgrade only if that lasts.
			if failure != nil {
				return fault.Transient(fmt.Errorf("diagnosing the cluster: %w", failure))
			}
			for _, finding := range slices.DeleteFunc(findings, func(f model.Finding) bool { return h.isBeingRepaired(s.Run(), f) }) {
				if firstSeen[finding.Key].IsZero() {
					firstSeen[finding.Key] = time.Now()
					if err := report(s, finding); err != nil {
						return err
					}
				}
				if err := h.actOn(ctx, s, finding, time.Since(firstSeen[finding.Key])); err != nil {
					return err
				}
			}
			return nil
		}
		return s.Alongside(ctx, examine, func(ctx context.Context) error { return run(ctx, s) })
	}
}

// isBeingRepaired holds for the findings to which a later step of this very run is the answer.
func (h doctor) isBeingRepaired(run *state.Run, finding model.Finding) bool {
	switch finding.ID {
	case model.FindingWorkersBehind:
		return true
	case model.FindingWorkerTooNew:
		return !run.Completed(idRollControlPlane, h.id())
	case model.FindingHashMismatch:
		isItsGroup := func(group model.Group) bool { return group.Name == finding.Shared.Group }
		return finding.Cure == nil && !run.Completed(idVerifyNodeConfig, h.id()) && slices.ContainsFunc(h.Cluster.GroupsOf(model.Worker), isItsGroup)
	}
	return false
}

func report(s *orchestrator.Session, finding model.Finding) error {
	s.Log().Warn(fmt.Sprintf("Finding %s: %s", finding.ID, finding.Message))
	if len(finding.Nodes) > 0 {
		s.Log().Warn(fmt.Sprintf("  Nodes: %s (%s)", model.Brief(finding.Nodes), finding.Shared))
	}
	for _, line := range finding.Evidence {
		s.Log().Warn("  Evidence: " + line)
	}
	s.Log().Warn("  Fix: " + finding.Fix)
	return s.Found(state.Finding{Kind: state.FindingDiagnosis, ID: string(finding.ID), Message: finding.Message, Fix: finding.Fix})
}

func (h doctor) actOn(ctx context.Context, s *orchestrator.Session, finding model.Finding, knownFor time.Duration) error {
	stop := func(why string) error {
		return fault.New(fault.Failed, "%s: %s%s", finding.ID, finding.Message, why).WithFix("%s", finding.Fix)
	}
	if finding.Cure == nil {
		// The engine sets a blocked node aside by itself. And a user who has said that something will lift the budget
		// has left it to the drain's own timeout.
		isLeftToTheDrain := h.Options.Parallel != "" || slices.Contains(h.Options.SkipChecks, "disruption-budgets")
		if !finding.Fatal || finding.ID == model.FindingDrainBlocked && isLeftToTheDrain {
			return nil
		}
		if isOld, err := h.isOfRejectedNodes(ctx, s.Run(), finding); err != nil || isOld {
			return err
		}
		return stop("")
	}

	// A cure that etcd cannot afford is neither made, counted nor advised. The step's own wait says what is wrong.
	if instance := finding.Cure.ReplaceInstance; instance != nil {
		if blocked, err := h.engine(s, "").Quorum.Check(ctx, groupNamed(h.Cluster, instance.Group)); err != nil || blocked != "" {
			return err
		}
	}

	cures := s.Run().Cures
	record := state.Cure{Time: time.Now().UTC(), Finding: string(finding.ID), Action: finding.Cure.String(), Key: finding.Key}
	ofAKind := model.Where(cures, func(c state.Cure) bool { return c.Finding == record.Finding })
	if finding.ID == model.FindingRolloutBlocked {
		// Several addons may need this cure in each hop, and none of them has come back.
		ofAKind = model.Where(ofAKind, func(c state.Cure) bool { return c.Key == record.Key })
	}
	switch {
	case h.Options.NoHeal:
		return stop(" It was not fixed automatically, because of --heal=false.")
	// Taking the same cure again, as after a lost reply, does not count twice.
	case slices.ContainsFunc(ofAKind, func(c state.Cure) bool { return c.Key == record.Key && c.Action == record.Action }):
	case len(cures) >= maxCures || len(ofAKind) >= maxCuresOfAKind*len(h.Cluster.APIGroups()):
		return stop(fmt.Sprintf(" It has come back after %s.", model.Count(len(ofAKind), "cure")))
	default:
		if err := s.Record(func(run *state.Run) { run.Cures = append(run.Cures, record) }); err != nil {
			return err
		}
	}
	err := h.cure(ctx, s, *finding.Cure, "Curing "+record.Finding+": "+record.Action)
	if errors.Is(err, model.ErrEvictionRefused) && knownFor < refusalTimeout {
		return nil
	}
	if err != nil && !fault.IsTransient(err) && ctx.Err() == nil {
		return stop(" It could not be fixed automatically: " + err.Error())
	}
	return err
}

// isOfRejectedNodes holds for a fault that only shows where an earlier run was taken back. To replace those nodes is the cure.
func (h doctor) isOfRejectedNodes(ctx context.Context, run *state.Run, finding model.Finding) (bool, error) {
	if len(finding.Nodes) == 0 || len(run.Rejected) == 0 {
		return false, nil
	}
	view, err := h.watched().View(ctx, h.Cluster.KubeletGroups())
	// A Node outlasts its machine, so one that has none is taken for one of those. Karpenter's are in no group.
	counts := map[string]bool{}
	for _, node := range view.Nodes {
		counts[node.Name] = node.Karpenter
	}
	for _, group := range view.Groups {
		for _, instance := range group.Instances {
			node, _ := view.NodeOf(instance)
			counts[cmp.Or(node.Name, instance.ID)] = !isRejected(run, instance.Digest)
		}
	}
	return !slices.ContainsFunc(finding.Nodes, func(name string) bool { return counts[name] }), err
}

func (h doctor) cure(ctx context.Context, s *orchestrator.Session, cure model.Cure, what string) error {
	if pod := cure.RestartPod; pod != nil {
		return s.Change(ctx, what, smallChangeTimeout, func(ctx context.Context) error {
			return h.Kube.RestartUnreadyPod(ctx, pod.Namespace, pod.Name, pod.UID)
		})
	}
	// If it is blocked after all, the next diagnosis finds it again.
	_, err := h.engine(s, "").ReplaceUnjoined(ctx, groupNamed(h.Cluster, cure.ReplaceInstance.Group), cure.ReplaceInstance.ID, what)
	return err
}

// groupNamed takes a group that it does not know for one of the control plane.
func groupNamed(cluster model.Cluster, name string) model.Group {
	if i := slices.IndexFunc(cluster.Groups, func(g model.Group) bool { return g.Name == name }); i >= 0 {
		return cluster.Groups[i]
	}
	return model.Group{Name: name, Role: model.ControlPlane}
}
