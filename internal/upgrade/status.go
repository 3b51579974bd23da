package upgrade

import (
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// Status is a run as the journal has it. Its JSON form is a promise to other programs.
type Status struct {
	Cluster string `json:"cluster"`
	// ID is what `report --run` takes.
	ID   string        `json:"id,omitempty"`
	Kind state.RunKind `json:"kind,omitempty"`
	// GroupsLeft names the groups that the run has stopped for, since they were left out.
	GroupsLeft []string `json:"groupsLeft,omitempty"`
	// State is "none", or the run's state.
	State     string        `json:"state"`
	From      string        `json:"from"`
	To        string        `json:"to"`
	Mode      state.Mode    `json:"mode,omitempty"`
	Hops      []state.Hop   `json:"hops,omitempty"`
	Steps     []state.Step  `json:"steps"`
	StartedAt time.Time     `json:"startedAt,omitzero"`
	EndedAt   time.Time     `json:"endedAt,omitzero"`
	Holder    *state.Holder `json:"holder,omitempty"`
	Stop      *state.Stop   `json:"stop,omitempty"`
	Aborting  bool          `json:"aborting,omitempty"`
	// Paused says why the run is paused. PauseRequested is set while a live run has yet to obey a request.
	Paused         *state.Pause `json:"pause,omitempty"`
	PauseRequested *state.Pause `json:"pauseRequested,omitempty"`
	// ScalingPaused is set while an autoscaler is stopped, or has no node groups.
	ScalingPaused bool     `json:"scalingPaused"`
	Notices       []string `json:"notices,omitempty"`
	// Restore is set after a failure in the control plane's phase.
	Restore []RestoreStep `json:"restore,omitempty"`
	// Hooks names the events whose commands a resume must be given again.
	Hooks []string `json:"hooks,omitempty"`
	// GateCommands and GateQueries are the gates that it must be given again.
	GateCommands int      `json:"gateCommands,omitempty"`
	GateQueries  []string `json:"gateQueries,omitempty"`
	// NamedKops is the version of the run's kops, if that was not the one on PATH.
	NamedKops string       `json:"-"`
	Rolls     []state.Roll `json:"rolls,omitempty"`
	// Seen is what the nodes ran at the last look, and Mixed is set if that was more than one version.
	Seen  state.Seen `json:"seen,omitzero"`
	Mixed bool       `json:"mixed,omitempty"`
	// Activity and SecondsLeft, which is an estimate, are set while the run is running.
	Activity      string    `json:"activity,omitempty"`
	ActivitySince time.Time `json:"activitySince,omitzero"`
	SecondsLeft   int       `json:"secondsLeft,omitempty"`
}

// Status reads only the journal, so it works with the API down and without kops.
func (s Service) Status(ctx context.Context) (*Status, error) {
	reading, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	status := s.status(reading)
	status.PauseRequested = s.pendingPause(ctx, reading)
	return status, nil
}

func (s Service) status(reading state.Reading) *Status {
	run := s.ownRun(reading)
	if run == nil {
		return &Status{Cluster: s.Cluster.Name, State: "none", Steps: []state.Step{}}
	}
	return s.statusOf(run, reading)
}

func (s Service) statusOf(run *state.Run, reading state.Reading) *Status {
	status := &Status{
		Cluster: s.Cluster.Name, ID: run.ID, Hooks: run.Options.Hooks, Rolls: run.Progress.Rolls, State: string(run.State), From: run.From, To: run.To, Mode: run.Options.Mode, Hops: run.Hops,
		Steps: run.Steps, StartedAt: run.StartedAt, EndedAt: run.EndedAt, Holder: reading.Lease, Stop: run.Stop,
		Kind: run.Purpose(), GroupsLeft: run.GroupsLeft, Paused: run.Paused, GateCommands: run.Options.GateCommands, GateQueries: run.Options.GateQueries,
		Aborting:      run.Aborting && !run.Finished(),
		ScalingPaused: steps.ScalingIsPaused(run) || !run.Finished() && steps.AutoscalerHasNoGroups(run),
	}
	status.Seen, status.Mixed = run.Seen, len(versionsIn(run.Seen)) > 1
	if run.Options.KopsIsNamed {
		status.NamedKops = run.KopsVersion
	}
	if reading.Abandoned && !run.Finished() {
		status.State, status.Holder = string(state.Failed), nil
		status.Stop = state.NewStop("the process that ran it has stopped answering: "+reading.Lease.Name, "")
	}
	if status.State != string(state.Running) || run.Aborting {
		status.Steps = withNoneRunning(run.Steps)
	}
	if run.State != state.Waiting {
		status.GroupsLeft, status.Paused = nil, nil
	}
	status.Notices = notices(run)
	if status.State != string(state.Running) {
		status.Notices = append(stopNotices(run, state.RunState(status.State)), status.Notices...)
	}
	if status.State == string(state.Failed) {
		status.Restore = restoreSteps(steps.BackupsToRestore(run))
	}
	if status.State == string(state.Running) {
		status.Activity, status.ActivitySince = run.Progress.Activity, run.Progress.ActivitySince
		if !run.Aborting {
			status.SecondsLeft = int(steps.TimeLeft(run).Seconds())
		}
	}
	return status
}

// withNoneRunning shows as failed a step whose process ended without saying so in the journal.
func withNoneRunning(recorded []state.Step) []state.Step {
	shown := slices.Clone(recorded)
	for i := range shown {
		if shown[i].State == state.StepRunning {
			shown[i].State = state.StepFailed
		}
	}
	return shown
}

// versionsIn has each once, oldest first.
func versionsIn(seen state.Seen) (versions []model.Version) {
	for _, texts := range seen.Kubelets {
		for _, text := range texts {
			if version, err := model.ParseVersion(text); err == nil {
				versions = append(versions, version)
			}
		}
	}
	slices.SortFunc(versions, model.Version.Compare)
	return slices.Compact(versions)
}
