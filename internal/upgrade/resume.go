package upgrade

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/publish"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

func (s Service) prepareResume(ctx context.Context, run *state.Run, request Request) (*steps.Upgrade, *Plan, error) {
	if run.Aborting && !request.AcceptChanges {
		return nil, nil, fault.New(fault.Usage, "the upgrade to %s is being aborted", run.To).
			WithFix("Finish that with `kops-safe-upgrade abort`; or, to go forward after all, add --accept-changes.")
	}
	if err := checkSameKind(run, request); err != nil {
		return nil, nil, err
	}
	steps.ReopenAfterAbort(run)
	upgrade, err := s.reopen(ctx, run, request)
	if err != nil {
		return nil, nil, err
	}
	if !isSameChoice(run.Options, upgrade.Options) {
		if err := checkNewChoice(ctx, upgrade, run); err != nil {
			return nil, nil, err
		}
	}
	if err := checkSamePath(run, upgrade.Hops, request); err != nil {
		return nil, nil, err
	}
	if err := s.checkSameRendering(run, upgrade, request); err != nil {
		return nil, nil, err
	}

	plan := outline(upgrade, upgrade.From, run)
	plan.Resumes, plan.Notices = true, append(notices(run), waiverNotices(upgrade.Options)...)
	if request.planOnly {
		s.checkWhatIsLeft(ctx, upgrade, run, plan)
		return upgrade, plan, err
	}
	if request.AcceptChanges || !isSameChoice(run.Options, upgrade.Options) {
		err = cmp.Or(err, plan.retarget(ctx, upgrade, run))
	}
	if request.AcceptChanges && run.Kind == state.KindControlPlaneRollback {
		steps.ReopenServersBack(run)
	}
	upgrade.NoteLateWaivers(ctx, run)
	plan.Notices = append(plan.Notices, groupNotices(upgrade)...)
	credentials := checks.JudgeCredentials(upgrade.Inspector.Cloud.Credentials(ctx), func() time.Duration { return steps.TimeLeft(run) })
	if credentials.Result != checks.Pass {
		plan.Notices = append(plan.Notices, "Note that "+credentials.Message+". "+credentials.Fix)
	}
	return upgrade, plan, err
}

// checkWhatIsLeft is for plan alone. A resume has its own checks, for as long as stopping is safer than going on.
func (s Service) checkWhatIsLeft(ctx context.Context, upgrade *steps.Upgrade, run *state.Run, plan *Plan) {
	s.Log.Info("Checking what is left of the run of " + s.Cluster.Name + ". Nothing is written.")
	facts := upgrade.FactsLeft(ctx, run)
	facts.PlanOnly = true
	plan.Checks = upgrade.Assess(facts)
	if view, err := facts.View(); err == nil {
		ofTheRun := plan.Notices
		plan.describe(ctx, upgrade, facts, view)
		// The run has said for itself whether the autoscaler has node groups.
		plan.Notices = append(ofTheRun, slices.DeleteFunc(plan.Notices, func(notice string) bool { return notice == noGroupsNotice })...)
	}
}

// checkSameRendering keeps a resume or an abort from publishing what no check has seen.
func (s Service) checkSameRendering(run *state.Run, upgrade *steps.Upgrade, request Request) error {
	if release := upgrade.Kops.Release(); release != run.KopsVersion {
		return fault.New(fault.Usage, "the unfinished run was started with kops %s, and this is kops %s", run.KopsVersion, release).
			WithFix("Pass kops %s with --kops PATH. To change kops, finish or abort the run with that one first.", run.KopsVersion)
	}
	if changed := changedVariables(run.Environment, s.Environment(run.ID)); len(changed) > 0 && !request.AcceptChanges {
		return fault.New(fault.Usage, "these variables change what kops renders, and differ from when the run began: %s", strings.Join(changed, ", ")).
			WithFix("Set them as they were, or add --accept-changes, which may replace the control plane once more.")
	}
	return nil
}

// reopen rebuilds the upgrade that a run records, with the user's overrides.
func (s Service) reopen(ctx context.Context, run *state.Run, request Request) (*steps.Upgrade, error) {
	options := run.Options
	request.Override(&options)
	if publish.RendersFiles(options.Mode) != publish.RendersFiles(run.Options.Mode) {
		return nil, fault.New(fault.Usage, "the unfinished run was started without terraform").WithFix("Leave --terraform-dir out.")
	}
	upgrade, err := s.newUpgrade(ctx, options, request, run.Expected)
	if err != nil {
		return nil, err
	}
	for _, hop := range run.Hops {
		version, err := model.ParseVersion(hop.Version)
		if err != nil {
			return nil, err
		}
		upgrade.Hops = append(upgrade.Hops, model.Hop{Version: version, RollsWorkers: hop.RollsWorkers})
	}
	if upgrade.From, err = model.ParseVersion(run.From); err != nil {
		return nil, err
	}
	upgrade.Kind, upgrade.Shown = run.Purpose(), run.Shown
	upgrade.Recall(run)
	return upgrade, upgrade.SetGoals(ctx, run)
}

const wayForward = "Finish it with `kops-safe-upgrade resume`, or end it with `kops-safe-upgrade abort`; then start the other."

// checkSameKind lets --to continue a roll, since that is how one may have been begun.
func checkSameKind(run *state.Run, request Request) error {
	isRollOfOther := request.Kind == state.KindRoll && run.Kind != state.KindRoll && !request.planOnly
	isOtherRollback := request.Kind.GoesBack() && request.Kind != run.Kind
	if isRollOfOther || isOtherRollback || request.Target != nil && run.Kind.GoesBack() {
		err := fault.New(fault.Usage, "%s is unfinished", titleOf(run))
		if steps.CheckCanAbort(run) != nil {
			return err.WithFix("Finish it first, with `kops-safe-upgrade resume`.")
		}
		return err.WithFix(wayForward)
	}
	return nil
}

func checkSamePath(run *state.Run, hops []model.Hop, request Request) error {
	if request.Target != nil && !request.Target.Admits(hops[len(hops)-1].Version) {
		return fault.New(fault.Usage, "%s %s is unfinished, so one to %s cannot start", map[bool]string{false: "an upgrade to", true: "a roll at"}[run.Kind == state.KindRoll], run.To, request.Target).WithFix(wayForward)
	}
	for _, via := range request.Via {
		if slices.ContainsFunc(hops, func(hop model.Hop) bool { return hop.Version.Minor == via.Minor && hop.Version != via }) {
			return fault.New(fault.Usage, "the unfinished upgrade to %s does not go through %s", run.To, via).WithFix(wayForward)
		}
	}
	if request.RollEveryMinor && slices.ContainsFunc(hops, func(hop model.Hop) bool { return !hop.RollsWorkers }) {
		return fault.New(fault.Usage, "the unfinished upgrade to %s does not roll the workers in every minor", run.To).WithFix(wayForward)
	}
	return nil
}

func changedVariables(recorded, current map[string]string) []string {
	names := map[string]string{}
	maps.Copy(names, recorded)
	maps.Copy(names, current)
	var changed []string
	for _, name := range slices.Sorted(maps.Keys(names)) {
		switch was := recorded[name]; {
		case was == current[name]:
		case was == "":
			changed = append(changed, name+" (was not set)")
		case strings.HasPrefix(was, "sha256:"):
			changed = append(changed, name)
		default:
			changed = append(changed, name+" (was "+model.ShellQuote(was)+")")
		}
	}
	return changed
}

// hasReached holds for any finished run if there is no target. A rollback reaches none.
func hasReached(run *state.Run, target *model.Target) bool {
	if run.State != state.Done {
		return false
	}
	if target == nil {
		return true
	}
	version, err := model.ParseVersion(run.To)
	return err == nil && target.Admits(version) && !run.Kind.GoesBack()
}
