package upgrade_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// savePlan goes through JSON, as a file does.
func (b *bench) savePlan() (read upgrade.SavedPlan) {
	b.Helper()
	plan, err := b.plan()
	require.NoError(b, err)
	saved, err := plan.Saved()
	require.NoError(b, err)
	file, err := json.Marshal(saved)
	require.NoError(b, err)
	require.NoError(b, json.Unmarshal(file, &read))
	read.ID, b.options = "plan-1", nil
	return read
}

func (b *bench) apply(saved upgrade.SavedPlan) error {
	for {
		service, request := b.on(b.world.NewProcess())
		_, err := service.Apply(b.Context(), saved, request)
		if fault.KindOf(err) != fault.Waiting || !strings.Contains(err.Error(), "not applied yet") {
			return err
		}
		b.pipelineApplies(-1)
	}
}

func TestApplyRunsItsPlanOnce(t *testing.T) {
	inEveryMode(t, threeGroups, func(b *bench) {
		b.keepsNodeGroups()
		saved := b.savePlan()
		b.world.Do(func() { b.world.ScaleUp(0) })

		b.request.StopAfter = "verify-node-config"
		b.requireStop(fault.Waiting, b.apply(saved), "stopped after")
		b.request.StopAfter = ""
		require.NoError(b, b.apply(saved))

		b.requireUpgraded("1.33.9")
		require.Equal(b, "plan-1", b.latestReport().SavedPlan)
		b.requireNoWrites(func() { require.NoError(b, b.apply(saved)) })

		b.rollBack()
		b.requireNoWrites(func() { require.Equal(b, fault.Blocked, fault.KindOf(b.apply(saved))) })
	})
}

func TestApplyStopsBeforeAnyChangeIfItsPlanNoLongerHolds(t *testing.T) {
	for says, since := range map[string]func(*sim.World){
		"nodes-a would have the image ami-other, where the plan has ami-new": func(w *sim.World) { w.EditGroup("nodes-a", "ami-other", "") },
		"nodes-c":             func(w *sim.World) { w.SetMachineType("nodes-c", "m5.24xlarge") },
		"this is kops 1.32.4": func(w *sim.World) { w.Knobs.KopsRelease = "1.32.4" },
	} {
		inEveryMode(t, threeGroups, func(b *bench) {
			editTwoGroups(b)
			saved := b.savePlan()
			b.world.Do(func() { since(b.world) })
			b.requireNoWrites(func() { b.requireStop(fault.Blocked, b.apply(saved), says) })
		})
	}
}

func TestApplyRefusesWhatIsNotItsOwn(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		saved := b.savePlan()
		other := saved
		other.Plan.Cluster = "other.k8s.local"
		b.requireNoWrites(func() { b.requireStop(fault.Usage, b.apply(other), `for the cluster "other.k8s.local"`) })

		b.stopAfter("snapshot")
		b.requireNoWrites(func() { b.requireStop(fault.Usage, b.apply(saved), "is not of this plan") })
	})
}

func TestAWaiverCoversOnlyWhatItWasGivenFor(t *testing.T) {
	waive := func(o *state.Options) { o.SkipChecks = []string{"bare-pods"} }
	deployBare := func(b *bench, name string) {
		b.world.Do(func() { b.world.Knobs.ChecksSeePods = true })
		b.deploy(podsim.App{Name: name, Kind: podsim.Bare, Replicas: 1})
	}
	t.Run("in a saved plan", func(t *testing.T) {
		simulate(t, state.Direct, small, func(b *bench) {
			deployBare(b, "debug")
			b.options = waive
			saved := b.savePlan()
			deployBare(b, "precious")
			b.requireNoWrites(func() { b.requireStop(fault.Blocked, b.apply(saved), "precious") })
		})
	})
	t.Run("on a resume, until it is given again", func(t *testing.T) {
		simulate(t, state.Direct, small, func(b *bench) {
			deployBare(b, "debug")
			b.options = waive
			b.stopAfter("snapshot")
			deployBare(b, "precious")
			b.options = nil
			b.requireStop(fault.Blocked, b.upgrade(), "precious")
			b.options = waive
			b.finish(0)
		})
	})
	t.Run("given in the middle of a roll", func(t *testing.T) {
		simulate(t, state.Direct, small, func(b *bench) {
			b.stopAfter("verify-node-config")
			deployBare(b, "debug")
			require.ErrorContains(b, b.upgrade(), "debug")
			b.options = waive
			b.finish(0)
			require.Contains(b, findingsOf(b, state.FindingWaived), "default/debug")
		})
	})
}

func findingsOf(b *bench, kind state.FindingKind) (text string) {
	for _, finding := range model.Where(b.latestReport().Findings, func(f state.Finding) bool { return f.Kind == kind }) {
		text += finding.Message + "\n" + finding.Details + "\n"
	}
	return text
}

func TestAnApprovalCoversOnlyTheValueThatWasShown(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		becomes := func(value string) {
			b.world.Do(func() {
				b.world.Knobs.ExtraChanges = model.Changes{{
					Address: "LB/api", Action: "update", Kind: model.Unrelated, Values: []model.Value{{Field: "timeout", From: "60", To: value, Weight: model.Unusual}},
				}}
			})
		}
		allow := func(o *state.Options) { o.AllowChanges = []string{"LB/api"} }
		becomes("90")
		b.options = allow
		b.stopAfter("roll-control-plane")

		becomes("1")
		b.options = nil
		b.requireStop(fault.Blocked, b.upgrade(), "60 → 1")

		b.options = allow
		b.finish(0)
		require.Contains(b, findingsOf(b, state.FindingAccepted), "60 → 1")
	})
}

func TestTheReportHasWhatWasForcedAcceptedAndGivenBack(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.deploy(podsim.App{Name: "migrate", Kind: model.KindJob, NoRetry: true, Replicas: 1, Runs: 50 * time.Hour})
		b.options = func(o *state.Options) { o.JobTimeout.Duration, o.JobTimeoutIsGiven = time.Minute, true }
		b.stopAfter("snapshot")
		b.world.Do(func() { b.world.EditSpec("by a colleague") })
		b.request.AcceptChanges = true
		b.finish(0)

		report := b.latestReport()
		require.Contains(b, findingsOf(b, state.FindingForced), "migrate")
		require.NotEmpty(b, findingsOf(b, state.FindingAccepted))
		require.Equal(b, []string{"--accept-changes", "--job-timeout 1m0s"}, report.Commands[1].Consent)
		require.Equal(b, version("1.31.9"), report.Plan.To)
	})
	simulate(t, state.Direct, small, func(b *bench) {
		b.deploy(podsim.App{Name: "shop", Replicas: 2})
		b.crashWhenUpgraded()
		require.Error(b, b.upgrade())
		require.Contains(b, findingsOf(b, state.FindingGivenBack), "shop")
	})
}

func TestADroppedConnectionInADryRunBetweenHopsIsTriedAgain(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.request.Target, b.request.Via = target("1.32.5"), []model.Version{version("1.31.9")}
		b.stopAfter("settle-addons")
		b.request.Follow = func(func() upgrade.Status) func() {
			b.world.Do(func() { b.world.Knobs.DryRunFailures = []error{errors.New("unexpected EOF")} })
			return func() {}
		}
		b.finish(0)
		require.Empty(b, b.world.Knobs.DryRunFailures)
	})
}

func TestTheEstimateCountsADeregistrationDelay(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{4}}, func(b *bench) {
		before, errBefore := b.plan()
		b.world.Do(func() { b.world.Knobs.DeregistrationDelay = 5 * time.Minute })
		after, errAfter := b.plan()
		require.NoError(b, errors.Join(errBefore, errAfter))
		require.GreaterOrEqual(b, after.EstimatedMinutes-before.EstimatedMinutes, 4*4)
	})
}

func TestEachNewMachineTypeGetsItsCanary(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Version: version("1.32.8"), Workers: []int{2, 2}}, func(b *bench) {
		b.world.Do(func() {
			b.world.SetMachineType("nodes-a", "c5.large")
			b.world.SetMachineType("nodes-b", "r5.large")
		})
		b.options = func(o *state.Options) { o.Parallel = "1" }
		b.before("terminate", func() { require.Len(b, b.world.Machines(), 1+4+2, "both have one before any node goes") })
		b.finishCommand(state.KindRoll)
	})
}

func TestApplyReplacesNoNodeThatItsPlanLeftAlone(t *testing.T) {
	needsUpdate := func(w *sim.World) { w.EachNode(func(node *model.Node) { node.NeedsUpdate = true }) }
	hotFix := func(w *sim.World) {
		w.EditGroup("nodes-c", "ami-fix", "")
		w.KopsUpdate()
		w.EditGroup("nodes-c", "ami-sim", "")
	}
	for name, c := range map[string]struct {
		edit  func(*bench)
		since func(*sim.World)
		says  string
	}{
		"an empty plan":          {func(b *bench) { b.command(state.KindRoll) }, needsUpdate, "has nothing to do"},
		"nodes that were marked": {editTwoGroups, needsUpdate, "nodes-c"},
		"a fix by hand":          {editTwoGroups, hotFix, "nodes-c"},
	} {
		t.Run(name, func(t *testing.T) {
			withAllKnown(t, func(b *bench) {
				c.edit(b)
				saved := b.savePlan()
				b.world.Do(func() { c.since(b.world) })
				b.requireNoWrites(func() { b.requireStop(fault.Blocked, b.apply(saved), c.says) })
			})
		})
	}
}

func TestAnAcceptedCorrectionLeavesTheSavedPlan(t *testing.T) {
	inEveryMode(t, threeGroups, func(b *bench) {
		b.setImage("nodes-a", "ami-bad")
		b.command(state.KindRoll)
		saved := b.savePlan()
		b.world.Do(func() {
			b.world.Knobs.BrokenDaemonSet = func(node model.Node) bool { return b.world.ImageOf(node) == "ami-bad" }
		})
		b.requireStop(fault.Failed, b.apply(saved), "the canaries")

		b.setImage("nodes-a", "ami-corrected")
		b.request.AcceptChanges = true
		b.finish(0)

		b.requireImage("nodes-a", "ami-corrected")
		require.Contains(b, findingsOf(b, state.FindingAccepted), "plan-1")
	})
}

func TestAPlanThatIsDoneStaysDoneAfterOtherRuns(t *testing.T) {
	withAllKnown(t, func(b *bench) {
		time.Sleep(2 * time.Hour)
		b.command(state.KindRoll)
		b.options = func(o *state.Options) { o.MaxAge.Duration = time.Hour }
		saved := b.savePlan()
		require.NoError(b, b.apply(saved))

		for _, image := range []string{"ami-other", "ami-sim"} {
			b.setImage("nodes-a", image)
			b.finishCommand(state.KindRoll)
			time.Sleep(2 * time.Hour)
			b.requireNoWrites(func() { require.NoError(b, b.apply(saved)) })
		}
	})
}

// A variable or a file can serve both plan and apply.
func TestApplyTakesASettingOnlyIfItsPlanHasTheSame(t *testing.T) {
	for flag, set := range map[string]func(*state.Options){
		"--bake":       func(o *state.Options) { o.Bake.Duration = time.Minute },
		"--skip-group": func(o *state.Options) { o.SkipGroups = []string{"nodes-c"} },
		"--parallel":   func(o *state.Options) { o.Parallel = "2" },
	} {
		withAllKnown(t, func(b *bench) {
			editTwoGroups(b)
			without := b.savePlan()
			b.options = set
			b.requireNoWrites(func() { b.requireStop(fault.Usage, b.apply(without), flag) })

			with := b.savePlan()
			b.options = set
			require.NoError(b, b.apply(with))
		})
	}
}
