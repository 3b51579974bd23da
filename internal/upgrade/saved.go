package upgrade

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// SavedPlan is a plan with all that it takes to apply it later, and to tell whether it still holds. It has no secret.
type SavedPlan struct {
	Plan Plan `json:"plan"`
	// ClusterCreated tells the cluster from another of its name, and AfterRun is the last run before the plan.
	ClusterCreated time.Time     `json:"clusterCreated"`
	AfterRun       string        `json:"afterRun,omitempty"`
	Options        state.Options `json:"options"`
	// Waived has the objects that each waiver is for.
	Waived map[string][]string `json:"waived,omitempty"`
	// Rendered has a digest of each resource that kops would publish, and Images each group's machine image.
	Rendered map[string]string `json:"rendered"`
	Images   map[string]string `json:"images"`
	// ID is a digest of the rest, which whoever reads the file works out.
	ID string `json:"-"`
}

func (s Service) toSave(options state.Options, facts checks.Facts, hops []model.Hop, last *state.Run) *SavedPlan {
	// How a machine reaches the cluster is no part of a plan.
	options.APIServer, options.UseKubeconfig, options.Context, options.KopsIsNamed, options.Terraform.Program = "", false, "", false, ""
	saved := &SavedPlan{ClusterCreated: s.Cluster.Created, AfterRun: cmp.Or(last, &state.Run{}).ID, Options: options, Images: map[string]string{}}
	if s.Cluster.Cloud != "aws" {
		return saved
	}
	// A render that failed is among the findings.
	future, _ := facts.Future(hops[len(hops)-1])
	saved.Rendered = future.Resources
	for name, group := range future.Groups {
		saved.Images[name] = group.MachineImage
	}
	return saved
}

// Saved is the plan for a file.
func (p *Plan) Saved() (SavedPlan, error) {
	if p.saved == nil {
		return SavedPlan{}, fault.New(fault.Usage, "a plan cannot be saved while a run is unfinished").WithFix(wayForward)
	}
	saved := *p.saved
	saved.Plan, saved.Waived = *p, p.Checks.SubjectsOf(saved.Options.SkipChecks)
	return saved, nil
}

// shown is what a run of the plan is held to. It is nil if there is no saved plan.
func (saved *SavedPlan) shown() *state.Shown {
	if saved == nil {
		return nil
	}
	return &state.Shown{Plan: saved.ID, Images: saved.Images, Changes: saved.Plan.Changes.Seals(), Waived: saved.Waived}
}

// Apply runs a saved plan, or continues its run. Once that is done, there is nothing to do.
func (s Service) Apply(ctx context.Context, saved SavedPlan, request Request) (Outcome, error) {
	if err := s.checkIsOurs(saved); err != nil {
		return Outcome{}, err
	}
	reading, err := s.read(ctx)
	if err != nil {
		return Outcome{}, err
	}
	last := cmp.Or(s.ownRun(reading), &state.Run{State: state.Done})
	applied, err := s.doneRunOf(ctx, saved, last)
	switch {
	case err != nil:
		return Outcome{}, err
	case applied != nil:
		s.Log.Info("This plan has been applied, and there is nothing to do.")
		return Outcome{Status: s.statusOf(applied, state.Reading{})}, nil
	case last.Finished():
		err = checkSameProgram(saved.Options, request.Override)
	case saved.isOf(last):
		err = checkSameProgram(last.Options, request.Override)
	default:
		err = fault.New(fault.Usage, "%s is unfinished, and is not of this plan", titleOf(last)).WithFix(wayForward)
	}
	if err != nil {
		return Outcome{}, err
	}
	override := request.Override
	request.saved, request.Override = &saved, func(o *state.Options) { keepProgram(o, override) }
	request.Kind, request.Target, request.Via, request.RollEveryMinor = saved.Plan.Kind, &model.Target{Version: saved.Plan.To, HasPatch: true}, nil, true
	for _, hop := range saved.Plan.Hops {
		request.Via, request.RollEveryMinor = append(request.Via, hop.Version), request.RollEveryMinor && hop.RollsWorkers
	}
	// Whoever approved it has seen that it tries again, unless it has been taken back once more since.
	request.Retry, request.DropGates = len(saved.Plan.TakenBack) > 0 && saved.AfterRun == last.ID, false
	return s.Upgrade(ctx, request)
}

func (saved *SavedPlan) isOf(run *state.Run) bool {
	return run.Shown != nil && run.Shown.Plan == saved.ID
}

// doneRunOf looks among the runs since the plan was made, and returns nil if none has finished it. An approval is for one run.
func (s Service) doneRunOf(ctx context.Context, saved SavedPlan, last *state.Run) (*state.Run, error) {
	const fix = "Stop the job that applies it, or make a new plan."
	var undone []string
	for run := last; run.ID != saved.AfterRun; {
		switch isDone := saved.isOf(run) && run.State == state.Done; {
		case isDone && slices.Contains(undone, run.ID):
			return nil, fault.New(fault.Blocked, "this plan has been applied, and has since been rolled back").WithFix(fix)
		case isDone:
			return run, nil
		// An unfinished run of the plan is continued, whatever came before it.
		case len(run.Earlier) == 0, saved.isOf(run) && !run.Finished():
			return nil, nil
		}
		undone = append(undone, run.Restore.Run)
		earlier := run.Earlier[len(run.Earlier)-1]
		if earlier == saved.AfterRun {
			break
		}
		var err error
		if run, err = s.readEarlier(ctx, earlier); err != nil {
			return nil, fault.New(fault.KindOf(err), "cannot tell whether this plan has been applied: %w", err).WithFix(fix)
		}
	}
	return nil, nil
}

func (s Service) checkIsOurs(saved SavedPlan) error {
	const fix = "Check --name and --state, or make a new plan."
	switch {
	case saved.Plan.Cluster != s.Cluster.Name:
		return fault.New(fault.Usage, "the plan is for the cluster %.100q, and not for %s", saved.Plan.Cluster, s.Cluster.Name).WithFix(fix)
	// `kops replace` can erase the time.
	case saved.ClusterCreated.IsZero(), s.Cluster.Created.IsZero():
	case !saved.ClusterCreated.Equal(s.Cluster.Created):
		return fault.New(fault.Usage, "the plan is for another cluster named %s, which was created at %s", s.Cluster.Name, saved.ClusterCreated.Format(time.RFC3339)).WithFix(fix)
	}
	return nil
}

// keepProgram lets a command's settings say how the cluster is reached, watched and waited for, and not what is done to it.
// It returns the flags that were set otherwise.
func keepProgram(o *state.Options, override func(*state.Options)) (overruled []string) {
	planned := *o
	override(o)
	// These need no word: apply has no flag for a consent, and takes --terraform-dir only to find the files.
	o.Mode, o.Prune, o.SkipChecks, o.AllowChanges, o.JobTimeoutIsGiven = planned.Mode, planned.Prune, planned.SkipChecks, planned.AllowChanges, planned.JobTimeoutIsGiven
	return slices.Concat(
		keepList("group", &o.Groups, planned.Groups),
		keepList("skip-group", &o.SkipGroups, planned.SkipGroups),
		keepList("lifecycle-overrides", &o.LifecycleOverrides, planned.LifecycleOverrides),
		keep("max-age", &o.MaxAge, planned.MaxAge),
		keep("parallel", &o.Parallel, planned.Parallel),
		keep("soak", &o.Soak, planned.Soak),
		keep("bake", &o.Bake, planned.Bake),
		keep("job-timeout", &o.JobTimeout, planned.JobTimeout),
		keep("pause-autoscalers", &o.PauseAutoscalers, planned.PauseAutoscalers),
		keep("heal", &o.NoHeal, planned.NoHeal),
	)
}

func keep[T comparable](flag string, given *T, planned T) (overruled []string) {
	if *given == planned {
		return nil
	}
	*given = planned
	return []string{flag}
}

func keepList(flag string, given *[]string, planned []string) (overruled []string) {
	if slices.Equal(*given, planned) {
		return nil
	}
	*given = planned
	return []string{flag}
}

// checkSameProgram refuses a variable or a key that apply would ignore. To ignore --skip-group, say, would replace nodes that the user means to keep.
func checkSameProgram(planned state.Options, override func(*state.Options)) error {
	if overruled := keepProgram(&planned, override); len(overruled) > 0 {
		return fault.New(fault.Usage, "a variable or the --config file sets --%s, and the plan was made with another value", overruled[0]).
			WithFix("Remove that setting, or make a new plan with it.")
	}
	return nil
}
