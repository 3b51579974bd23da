package upgrade

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// Plan is what a run would do. Its JSON form is a promise to other programs.
type Plan struct {
	Cluster     string        `json:"cluster"`
	Kind        state.RunKind `json:"kind"`
	From        model.Version `json:"from"`
	To          model.Version `json:"to"`
	Mode        state.Mode    `json:"mode"`
	KopsVersion string        `json:"kopsVersion"`
	Hops        []model.Hop   `json:"hops"`
	// NothingToDo is set when the cluster is at the target already, and Resumes when a run is unfinished.
	NothingToDo bool          `json:"nothingToDo"`
	Resumes     bool          `json:"resumes"`
	Checks      checks.Report `json:"checks"`
	Groups      []GroupPlan   `json:"groups,omitempty"`
	// Changes are those from today's cluster to the target.
	Changes model.Changes `json:"changes,omitempty"`
	// Allowed are the arguments of --allow-change.
	Allowed []string    `json:"allowed,omitempty"`
	Addons  []AddonPlan `json:"addons,omitempty"`
	// Settings are those that differ between what nodes run and what they will run.
	Settings []inspect.SettingChange `json:"settings,omitempty"`
	// PointOfNoReturn says when the upgrade can no longer be taken back, and WayBack what can be done until then.
	PointOfNoReturn string `json:"pointOfNoReturn,omitempty"`
	WayBack         string `json:"wayBack,omitempty"`
	// SpecFiles stand in for the state store's spec.
	SpecFiles []string `json:"specFiles,omitempty"`
	// Paused names the autoscalers that the run holds for a while.
	Paused           []string      `json:"paused,omitempty"`
	Steps            []PlannedStep `json:"steps"`
	Notices          []string      `json:"notices,omitempty"`
	EstimatedMinutes int           `json:"estimatedMinutes,omitempty"`
	Window           *Window       `json:"window,omitempty"`

	// Differences are those from a saved plan that was to be applied.
	Differences []string `json:"differences,omitempty"`
	// TakenBack names the groups that would get what a rollback or an abort has taken back.
	TakenBack []string `json:"takenBack,omitempty"`

	// These are for the run that follows.
	targets map[string]state.Target
	addons  state.AddonsTarget
	rejects []state.Rejection
	// retargeted are the groups for which a resume renders something else than its run has.
	retargeted []model.Group
	startedAt  time.Time
	restore    state.Restore
	// saved has what is needed beyond the plan itself to apply it later.
	saved *SavedPlan
}

// GroupPlan is what happens to one instance group.
type GroupPlan struct {
	Name      string          `json:"name"`
	Role      model.Role      `json:"role"`
	Instances int             `json:"instances"`
	Versions  []model.Version `json:"versions,omitempty"`
	// To is the version that its nodes will run, unless it is LeftOut.
	To      model.Version `json:"to,omitzero"`
	LeftOut bool          `json:"leftOut,omitempty"`
	// New is set if the run creates it.
	New bool `json:"new,omitempty"`
	// Replacements counts an instance once for each hop that replaces it.
	Replacements int `json:"replacements"`
	// Replaced names those instances, by their Node if they have one.
	Replaced []string `json:"replaced,omitempty"`
	// Image is set if the group's machine image changes.
	Image *ImageChange `json:"image,omitempty"`

	view     model.GroupView
	hasHooks bool
	// leavesServicesIn is how long each of the engine's drains waits for the load balancers of Services.
	leavesServicesIn time.Duration
}

// AddonPlan is what happens to one of kops's addons: "add", "update" or "drop".
type AddonPlan struct {
	Name   string        `json:"name"`
	Action string        `json:"action"`
	Images []ImageChange `json:"images,omitempty"`
}

// ImageChange is a container image, by its tags, or a machine image, by its IDs. One side is "" if it comes or goes.
type ImageChange struct {
	Name string `json:"name,omitempty"`
	From string `json:"from"`
	To   string `json:"to"`
}

// PlannedStep is one step of one hop.
type PlannedStep struct {
	ID    string          `json:"id"`
	Hop   string          `json:"hop"`
	Title string          `json:"title"`
	State state.StepState `json:"state"`
}

// Plan works out what Upgrade would do, and writes nothing. If a check blocks, it returns the plan and an error.
func (s Service) Plan(ctx context.Context, request Request) (*Plan, error) {
	reading, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	request.planOnly = true
	_, plan, err := s.prepare(ctx, s.ownRun(reading), request)
	return plan, err
}

// continues reports whether a request is for the last run, and not for a new one. A rollback takes the place of any run
// but a rollback of the same groups, or of the control plane.
func (r Request) continues(last *state.Run) bool {
	switch {
	case last == nil || last.Finished():
		return false
	case !r.Kind.GoesBack(), last.Kind == state.KindControlPlaneRollback:
		return true
	}
	return last.Kind == r.Kind && isSameChoice(r.given(), last.Options)
}

func (s Service) prepare(ctx context.Context, last *state.Run, request Request) (upgrade *steps.Upgrade, plan *Plan, err error) {
	switch {
	case request.continues(last):
		upgrade, plan, err = s.prepareResume(ctx, last, request)
	case request.Kind == state.KindRollback:
		upgrade, plan, err = s.prepareRollback(ctx, last, request)
	case request.Kind == state.KindControlPlaneRollback:
		upgrade, plan, err = s.prepareServersBack(ctx, last, request)
	default:
		upgrade, plan, err = s.prepareNew(ctx, last, request)
	}
	if ctx.Err() != nil {
		return nil, nil, ctx.Err()
	}
	if err != nil {
		return nil, nil, err
	}
	stopsThere := func(step orchestrator.Step) bool { return step.Named(request.StopAfter) }
	if request.StopAfter != "" && !plan.NothingToDo && !slices.ContainsFunc(upgrade.Steps(), stopsThere) {
		return nil, nil, fault.New(fault.Usage, "this run has no step %.60q to stop after", request.StopAfter).
			WithFix("`kops-safe-upgrade plan` lists the steps; name one as ID or ID@VERSION.")
	}
	plan.describeWindow(upgrade, last)
	plan.Notices = append(plan.Notices, gateNotices(upgrade, plan)...)
	plan.Allowed = upgrade.Options.AllowChanges
	if err := request.saved.compare(plan); err != nil {
		return upgrade, plan, err
	}
	return upgrade, plan, plan.Checks.Err()
}

func (s Service) prepareNew(ctx context.Context, last *state.Run, request Request) (*steps.Upgrade, *Plan, error) {
	if request.planOnly && request.Target == nil {
		request.Kind = state.KindRoll
	}
	if request.Target == nil && request.Kind != state.KindRoll || request.OnlyResume {
		return nil, nil, fault.New(fault.Usage, "%s has no unfinished run", s.Cluster.Name).WithFix("Name a version to start one, as in `kops-safe-upgrade plan --to 1.31.9`.")
	}
	options := DefaultOptions()
	if request.saved != nil {
		options = request.saved.Options
	}
	request.Override(&options)
	upgrade, err := s.newUpgrade(ctx, options, request, state.Expected{})
	if err != nil {
		return nil, nil, err
	}
	upgrade.Shown = request.saved.shown()
	upgrade.Recall(cmp.Or(last, &state.Run{}))
	asked := upgrade.Options

	startedAt := time.Now().UTC()
	if err := cmp.Or(upgrade.SetGoals(ctx, &state.Run{StartedAt: startedAt}), checkChoice(upgrade)); err != nil {
		return nil, nil, err
	}

	s.Log.Info("Checking " + s.Cluster.Name + " and previewing the " + map[bool]string{true: "roll", false: "upgrade"}[request.Kind == state.KindRoll] + ". Nothing is written.")
	facts := upgrade.Facts(ctx)
	// If the cluster cannot be seen, the spec stands in for it, and the checks say what is wrong.
	var view model.View
	if s.Cluster.Cloud == "aws" {
		view, _ = facts.View()
	}
	if request.Target == nil {
		today, err := s.todaysVersion(view, "a roll")
		if err != nil {
			return nil, nil, err
		}
		request.Target = &model.Target{Version: today, HasPatch: true}
	}
	path := route{
		from: s.Cluster.Version, target: *request.Target, via: request.Via, rollEveryMinor: request.RollEveryMinor,
		recommended: func() ([]model.Version, error) { return s.Recommended(ctx) },
	}
	if servers := view.Kubelets(model.ControlPlane, model.APIServer); len(servers) > 0 {
		path.from = servers[0]
	}
	path.oldestWorker = slices.MinFunc(append(view.Kubelets(model.Worker), path.from), model.Version.Compare)
	if upgrade.Hops, err = path.hops(); err != nil {
		return nil, nil, err
	}

	upgrade.Kind = state.KindUpgrade
	if path.from == upgrade.Hops[len(upgrade.Hops)-1].Version {
		upgrade.Kind = state.KindRoll
	}

	// Someone has published the workers' new configuration too soon, so each scale-up would make matters worse.
	if view.LaunchesWorkersAhead() && options.PauseAutoscalers == state.PauseAuto {
		upgrade.Options.PauseAutoscalers = state.PauseEarly
	}

	plan, err := s.assess(ctx, upgrade, facts, path.from, request)
	if err != nil {
		return nil, nil, err
	}
	plan.saved = s.toSave(asked, facts, upgrade.Hops, last)
	if plan.startedAt = startedAt; !plan.NothingToDo {
		last = cmp.Or(last, &state.Run{})
		plan.describeRevisions(ctx, upgrade, facts, view, last.Rejected)
		if steps.LiftsEtcdPin(last.EtcdPin, plan.To) {
			plan.Notices = append(plan.Notices, "At its end, the run removes the pin on etcd's version that a rollback has put into the spec.")
		}
	}
	return upgrade, plan, nil
}

// todaysVersion is the one that the spec and the whole control plane have.
func (s Service) todaysVersion(view model.View, purpose string) (model.Version, error) {
	for _, version := range view.Kubelets(model.ControlPlane, model.APIServer) {
		if version != s.Cluster.Version {
			fix := "Bring both to one version first, with --to " + s.Cluster.Version.String() + "; or go back with `kops-safe-upgrade rollback --control-plane`."
			if s.Cluster.Version.Before(version) {
				fix = "Set spec.kubernetesVersion to " + version.String() + " first. To take the control plane back, run `kops-safe-upgrade rollback --control-plane`."
			}
			return version, fault.New(fault.Usage, "%s leaves the control plane's version alone, but the spec says %s and a control-plane node runs %s", purpose, s.Cluster.Version, version).
				WithFix("%s", fix)
		}
	}
	return s.Cluster.Version, nil
}

// assess runs the checks for a new run, and describes it.
func (s Service) assess(ctx context.Context, upgrade *steps.Upgrade, facts checks.Facts, from model.Version, request Request) (*Plan, error) {
	plan := outline(upgrade, from, &state.Run{})
	facts.Scope, facts.Hops, facts.PlanOnly = upgrade.CheckScope(), upgrade.Hops, request.planOnly
	var view model.View
	if s.Cluster.Cloud == "aws" {
		view, _ = facts.View()
	}
	facts.Estimate = func() time.Duration {
		draft := outline(upgrade, from, &state.Run{})
		draft.describeGroups(ctx, upgrade, facts, view)
		return draft.estimate(upgrade.Options.Parallel)
	}
	plan.Checks = upgrade.Assess(facts)
	if len(view.Groups) == 0 {
		return plan, nil
	}
	complete, err := upgrade.IsComplete(ctx, facts)
	if err != nil && plan.Checks.Err() == nil {
		return nil, err
	}
	if complete && request.Kind == state.KindRoll {
		changes, _ := facts.Changes(upgrade.Hops[0])
		complete = !slices.ContainsFunc(changes, model.Change.ChangesWhatBoots) && len(changes.Seals()) == 0
	}
	if complete {
		hasGroupsLeft, err := upgrade.HasGroupsLeft(ctx)
		if err != nil {
			return nil, err
		}
		complete = !hasGroupsLeft
	}
	plan.NothingToDo = complete && !request.mustRun
	if !plan.NothingToDo {
		plan.describe(ctx, upgrade, facts, view)
		return plan, nil
	}
	// No change will be made, so nothing stands in the way of one.
	for i := range plan.Checks {
		plan.Checks[i].Blocks = false
	}
	plan.Steps, plan.Notices = []PlannedStep{}, groupNotices(upgrade)
	return plan, nil
}

func outline(upgrade *steps.Upgrade, from model.Version, run *state.Run) *Plan {
	plan := &Plan{
		Cluster: upgrade.Cluster.Name, Kind: upgrade.Kind, From: from, To: upgrade.Hops[len(upgrade.Hops)-1].Version, Hops: upgrade.Hops,
		Mode: upgrade.Options.Mode, KopsVersion: upgrade.Kops.Release(), Checks: checks.Report{},
	}
	for _, step := range upgrade.Steps() {
		planned := PlannedStep{ID: step.ID, Hop: step.Hop, Title: step.Title, State: state.StepPending}
		if record := run.Step(step.ID, step.Hop); record != nil {
			planned.State = record.State
		}
		plan.Steps = append(plan.Steps, planned)
	}
	return plan
}
