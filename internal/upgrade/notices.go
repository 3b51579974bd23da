package upgrade

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// planNotices are what an operator must know before approving a run.
func planNotices(upgrade *steps.Upgrade, facts checks.Facts) []string {
	var notices []string
	autoscalers, _ := facts.Autoscalers()
	for _, autoscaler := range autoscalers {
		if autoscaler.Kind == model.ClusterAutoscaler {
			notices = append(notices, fmt.Sprintf("%s %s.", autoscaler, pauseNotice(upgrade)))
		}
	}
	notices = append(notices, karpenterNotices(upgrade, facts)...)
	if upgrade.DropsNodeGroups() {
		notices = append(notices, noGroupsNotice)
	}
	notices = append(notices, "Before any old worker is drained, one new worker for each machine image, new machine type and new group must be healthy.")
	if !upgrade.Options.NoHeal {
		notices = append(notices, "The run may restart a pod that is known to be stuck, and replace an instance that can never boot. --heal=false stops instead.")
	}
	if len(upgrade.Options.Hooks) > 0 {
		notices = append(notices, "Your hooks run at: "+strings.Join(upgrade.Options.Hooks, ", ")+".")
	}
	if upgrade.Publishing().AwaitsUser {
		notices = append(notices, "Only the files in S3 and the groups' machines were previewed. To check terraform's plan, run `kops-safe-upgrade check-plan` in your pipeline.")
	}
	return notices
}

const noGroupsNotice = "From update-control-plane until update-nodes, kops's cluster-autoscaler has no node groups and cannot scale up. kops 1.37 keeps them."

func pauseNotice(upgrade *steps.Upgrade) string {
	const held = "scale-down is disabled while workers are replaced"
	switch {
	case upgrade.Options.PauseAutoscalers == state.PauseNever:
		return "is left alone"
	case upgrade.FreezesEarly():
		return "is paused from before the first change until the workers' configuration is verified, and " + held
	case upgrade.Freezes():
		return "is paused while the workers' configuration changes, and " + held
	}
	return "keeps running, and " + held
}

// karpenterNotices say what will be done to each of Karpenter's pools.
func karpenterNotices(upgrade *steps.Upgrade, facts checks.Facts) (notices []string) {
	pools, _ := facts.Pools()
	for _, pool := range pools {
		notices = append(notices, fmt.Sprintf("Karpenter's %s %s.", pool, poolNotice(upgrade, pool)))
	}
	classes, _ := facts.NodeClasses()
	for _, class := range classes {
		if class.Group != "" && !class.ByKops {
			notices = append(notices, fmt.Sprintf("The run stops at verify-node-config for you to update the userData of EC2NodeClass %s.", class.Name))
		}
	}
	return notices
}

func poolNotice(upgrade *steps.Upgrade, pool model.Pool) string {
	replaced := "drift then replaces its nodes, one first and then at most 10% at a time"
	if pool.Kind == model.Provisioner {
		replaced = "kops then replaces its nodes"
	}
	switch {
	case upgrade.Options.PauseAutoscalers == state.PauseNever:
		return "is left alone, and the run waits for its nodes to be replaced"
	case upgrade.FreezesEarly():
		return "launches and removes nothing from before the first change until the workers' configuration is verified; " + replaced
	case upgrade.Freezes():
		return "launches and removes nothing while the workers' configuration changes; " + replaced
	}
	return "keeps running until the workers' configuration is verified; " + replaced
}

// parallelNotice suggests --parallel where it would save much time.
func (p *Plan) parallelNotice(upgrade *steps.Upgrade) []string {
	const quarter, worthMentioning = "25%", 30 * time.Minute
	chosen := upgrade.Options.Parallel
	planned, faster := p.estimate(chosen), p.estimate(quarter)
	if (chosen == "" || chosen == model.AutoParallel) && planned-faster >= worthMentioning {
		return []string{fmt.Sprintf("With --parallel %s the run would take roughly %.0f minutes, not %.0f.", quarter, faster.Minutes(), planned.Minutes())}
	}
	return nil
}

// waiverNotices show what a run carries over that its command line does not.
func waiverNotices(options state.Options) []string {
	if waivers := slices.Concat(options.SkipChecks, options.AllowChanges); len(waivers) > 0 {
		return []string{"These waivers apply until the run ends: " + strings.Join(waivers, "; ") + "."}
	}
	return nil
}

const serversBackNotice = "If the new control plane is at fault, `kops-safe-upgrade rollback --control-plane` takes it back with etcd's data, " +
	"by one minor version at most. Its plan says what would not fit."

// stopNotices are what an operator must know first about a run that no process is carrying on.
func stopNotices(run *state.Run, ended state.RunState) (notices []string) {
	if run.Finished() {
		return nil
	}
	if run.Publishing {
		notices = append(notices, "URGENT: an update may be half published. Until a resume finishes it, a new instance may be unable to boot.")
	}
	// A pause lets the drains end first. A signal does not.
	if ended == state.Failed || run.Paused == nil {
		notices = append(notices, lossNotices(run)...)
	}
	if ended != state.Failed {
		return append(notices, givenBackNotices(run)...)
	}
	backups := steps.BackupsToRestore(run)
	// No backup is noted for an APIServer group, which holds no etcd.
	if !run.Kind.GoesBack() && (len(backups) > 0 || steps.IsReplacingServers(run)) {
		notices = append(notices, serversBackNotice)
	}
	if len(backups) > 0 {
		notices = append(notices, restoreNotice(backups))
	}
	return notices
}

// lossNotices name the workloads that nobody is watching through a drain.
func lossNotices(run *state.Run) []string {
	var workloads, nodes []string
	for _, loss := range run.Losses {
		if !loss.Inherited && loss.Until.IsZero() {
			workloads, nodes = append(workloads, loss.Workload), append(nodes, loss.Nodes...)
		}
	}
	if len(workloads) == 0 {
		return nil
	}
	slices.Sort(nodes)
	return []string{fmt.Sprintf("URGENT: the drain of %s did not end, and these may lack a replica: %s.", model.Brief(slices.Compact(nodes)), model.Brief(workloads))}
}

// givenBackNotices keep a pause from hiding what the run has met before it.
func givenBackNotices(run *state.Run) []string {
	var workloads []string
	for _, finding := range run.Findings {
		if finding.Kind == state.FindingGivenBack && !slices.Contains(workloads, finding.ID) {
			workloads = append(workloads, finding.ID)
		}
	}
	if len(workloads) == 0 {
		return nil
	}
	return []string{"Earlier in this run, these did not work on new nodes: " + model.Brief(workloads) + "."}
}

// notices are what an operator must know about a run's cluster right now.
func notices(run *state.Run) []string {
	if run.Finished() {
		return run.Remarks
	}
	var notices []string
	for _, undo := range run.Undo {
		switch undo.Kind {
		case state.UndoReplicas:
			notices = append(notices, fmt.Sprintf("SCALING IS PAUSED: %s/%s is stopped, and had %d replicas.", undo.Namespace, undo.Name, undo.Replicas))
		case state.UndoPoolLimit:
			notices = append(notices, fmt.Sprintf("SCALING IS PAUSED: %s %s has a limit of 0.", undo.PoolKind, undo.Name))
		case state.UndoPoolDisruption:
			notices = append(notices, fmt.Sprintf("Consolidation is disabled in %s %s.", undo.PoolKind, undo.Name))
		case state.UndoLentBudgets:
			notices = append(notices, "Workloads on Karpenter's nodes that had no disruption budget have one of ours.")
		case state.UndoScaleDownHold:
			notices = append(notices, "Scale-down is disabled on the workers.")
		}
	}
	if len(run.HeldSets) > 0 {
		notices = append(notices, "Rollouts are held, by their partition, in "+model.Count(len(run.HeldSets), "StatefulSet")+".")
	}
	if steps.AutoscalerHasNoGroups(run) {
		notices = append(notices, "SCALING IS PAUSED: "+noGroupsNotice)
	}
	return notices
}
