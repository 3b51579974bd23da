package upgrade_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/podsim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// boots has what each machine of a group runs, and last what the group launches.
func (b *bench) boots(group string) (boots []sim.Boot) {
	b.world.Do(func() {
		for _, machine := range b.world.Machines() {
			if machine.Group == group {
				boots = append(boots, machine.Boots)
			}
		}
		boots = append(boots, b.world.Published(group))
	})
	return boots
}

func (b *bench) finishCommand(kind state.RunKind) {
	b.Helper()
	b.command(kind)
	b.finish(0)
}

func (b *bench) finishAbort() {
	b.Helper()
	_, err := b.abort()
	if fault.KindOf(err) == fault.Waiting {
		b.pipelineApplies(-1)
		_, err = b.abort()
	}
	require.NoError(b, err)
}

func TestRollbackRestoresTheWholeTemplate(t *testing.T) {
	for name, image := range map[string]string{"a machine type": "", "another architecture": "ami-arm"} {
		t.Run(name, func(t *testing.T) {
			inEveryMode(t, threeGroups, func(b *bench) {
				before := b.boots("nodes-a")
				b.world.Do(func() {
					b.world.EditGroup("nodes-a", image, "")
					b.world.SetMachineType("nodes-a", "m6g.large")
				})
				b.finishCommand(state.KindRoll)
				after := b.boots("nodes-a")
				require.Equal(b, "m6g.large", after[0].MachineType)

				b.finishCommand(state.KindRollback)
				require.Equal(b, before, b.boots("nodes-a"))

				b.finishCommand(state.KindRoll)
				require.Equal(b, after, b.boots("nodes-a"))
			})
		})
	}
}

func TestRollbackGoesToWhatTheNodesRan(t *testing.T) {
	publishByHand := func(b *bench) {
		b.world.Do(func() {
			b.world.EditGroup("nodes-a", "ami-bad", " maxPods")
			b.world.KopsUpdate()
		})
	}
	for name, prepare := range map[string]func(*bench){
		"from a bucket with versions": func(b *bench) { b.world.Do(func() { b.world.Knobs.KeepsVersions = true }) },
		"from an earlier run":         func(b *bench) { b.finish(0) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, state.Direct, small, func(b *bench) {
				prepare(b)
				before := b.boots("nodes-a")
				publishByHand(b)
				b.finishCommand(state.KindRoll)
				b.finishCommand(state.KindRollback)
				require.Equal(b, before, b.boots("nodes-a"))
			})
		})
	}

	t.Run("or says beforehand that it cannot", func(t *testing.T) {
		simulate(t, state.Direct, small, func(b *bench) {
			publishByHand(b)
			b.command(state.KindRoll)
			plan, err := b.plan()
			require.NoError(b, err)
			require.Contains(b, fmt.Sprint(plan.Notices), "NO WAY BACK for nodes-a")
			b.finish(0)
			b.command(state.KindRollback)
			b.requireNoWrites(func() { b.requireStop(fault.Usage, b.upgrade(), "no copy is left") })
		})
	})

	for _, stop := range []string{"verify-node-config", "roll-nodes"} {
		t.Run("after an abort at "+stop+", and another upgrade", func(t *testing.T) {
			inEveryMode(t, threeGroups, func(b *bench) {
				b.request.StopAfter = stop
				b.requireStop(fault.Waiting, b.untilItStops(), "stopped after")
				b.request.StopAfter = ""
				b.finishAbort()
				b.finish(0)
				b.finishCommand(state.KindRollback)
				b.requireWorkersAt("1.32.8", "nodes-a", "nodes-b", "nodes-c")
			})
		})
	}

	t.Run("past a later run that was aborted", func(t *testing.T) {
		simulate(t, state.Direct, threeGroups, func(b *bench) {
			b.keepsNodeGroups()
			b.finish(0)
			editTwoGroups(b)
			b.stopAfter("verify-node-config")
			b.finishAbort()
			b.finishCommand(state.KindRollback)
			b.requireWorkersAt("1.32.8", "nodes-a", "nodes-b", "nodes-c")
		})
	})
}

func TestRollbackDoesWhatWasAskedAndOnlyThat(t *testing.T) {
	t.Run("it leaves a colleague's fix", func(t *testing.T) {
		simulate(t, state.Direct, threeGroups, func(b *bench) {
			editTwoGroups(b)
			b.finish(0)
			b.world.Do(func() {
				b.world.EditGroup("nodes-c", "ami-fix", "")
				b.world.KopsUpdate()
			})
			b.finishCommand(state.KindRollback)
			require.Equal(b, []string{"ami-sim", "ami-fix"}, []string{b.group("nodes-a").Image, b.group("nodes-c").Image})
		})
	})

	t.Run("it takes the place of one for fewer groups", func(t *testing.T) {
		simulate(t, state.Direct, threeGroups, func(b *bench) {
			b.keepsNodeGroups()
			afterAnUpgrade(b)
			b.choose([]string{"nodes-b"}, nil)
			b.stopAfter("verify-node-config")
			b.options = nil
			b.finish(0)
			b.requireWorkersAt("1.32.8", "nodes-a", "nodes-b", "nodes-c")

			b.request = upgrade.Request{OnlyResume: true, Target: target("1.33.9")}
			b.requireStop(fault.Usage, b.upgrade(), "has no unfinished run")
		})
	})
}

func TestRollbackLetsOldNodesServeFirst(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{1}}, func(b *bench) {
		b.deploy(podsim.App{Name: "shop", Replicas: 3, MinAvailable: 2})
		b.crashWhenUpgraded()
		b.at("evict pod", 1, sim.CrashAfter)
		require.Error(b, b.upgrade())
		time.Sleep(time.Hour)
		b.onEffect(func(effect sim.Effect) sim.Fault {
			if effect.Name == "restore template" {
				require.Equal(b, 3, b.world.Pods().Ready("shop"))
			}
			return ""
		})

		b.finishCommand(state.KindRollback)

		require.Equal(b, []string{"1.31.9"}, b.group("nodes-a").Replaced, "only the new node has gone")
	})
}

func TestRollbackAnswersForWhatTheRunHasLeftShort(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{1}}, func(b *bench) {
		b.deploy(podsim.App{Name: "blog", Replicas: 1})
		b.world.Do(func() {
			b.world.Knobs.NoSurge = true
			b.world.Pods().FailsOn = func(*model.Pod) bool { return true }
		})
		b.requireStop(fault.Failed, b.upgrade(), "STILL SHORT")
		b.command(state.KindRollback)
		b.requireStop(fault.Failed, b.upgrade(), "Deployment default/blog")
		b.requireWorkersAt("1.30.8", "nodes-a")
	})
}

func TestWhatWasTakenBackStaysBack(t *testing.T) {
	for name, takeBack := range map[string]func(*bench){
		"a rollback": func(b *bench) { b.finishCommand(state.KindRollback) },
		"an abort":   (*bench).finishAbort,
	} {
		t.Run(name, func(t *testing.T) {
			inEveryMode(t, threeGroups, func(b *bench) {
				atABadCanary(b)
				takeBack(b)
				b.command(state.KindRoll)
				b.isNightlyJob = true
				b.requireNoWrites(func() { b.requireStop(fault.Blocked, b.upgrade(), "has taken back, to nodes-a") })

				b.world.Do(func() { b.world.EditGroup("nodes-a", "ami-corrected", "") })
				b.finish(0)
				require.Equal(b, "ami-corrected", b.boots("nodes-a")[0].Image)

				b.world.Do(func() { b.world.EditGroup("nodes-a", "ami-bad", "") })
				b.requireStop(fault.Blocked, b.upgrade(), "has taken back")
			})
		})
	}

	t.Run("an upgrade that was aborted, until it is tried again", func(t *testing.T) {
		simulate(t, state.Direct, small, func(b *bench) {
			b.stopAfter("update-control-plane")
			b.finishAbort()
			b.isNightlyJob = true
			err := b.upgrade()
			b.requireStop(fault.Blocked, err, "control-plane-a")
			require.Contains(b, fault.FixOf(err), "--retry")
			b.isNightlyJob = false
			b.stopAfter("snapshot")
			b.isNightlyJob = true
			b.finish(0)
		})
	})
}

func TestWhatFailsOnACanaryThatWasTakenBackStopsNoLaterRoll(t *testing.T) {
	simulate(t, state.Direct, threeGroups, func(b *bench) {
		atABadCanary(b)
		b.finishAbort()
		b.world.Do(func() {
			b.world.EditGroup("nodes-a", "ami-corrected", "")
			finding := &model.Finding{ID: "image-cannot-run", Fatal: true}
			b.world.EachNode(func(node *model.Node) {
				if b.world.ImageOf(*node) == "ami-bad" {
					finding.Nodes = append(finding.Nodes, node.Name)
				}
			})
			b.world.Knobs.Finding = finding
		})
		b.onEffect(func(effect sim.Effect) sim.Fault {
			if effect.Name == "terminate" {
				b.world.Knobs.Finding = nil
			}
			return ""
		})
		b.finishCommand(state.KindRoll)
		require.Equal(b, "ami-corrected", b.boots("nodes-a")[0].Image)
	})
}

func TestAbortChangesOnlyWhatTheRunChanged(t *testing.T) {
	for _, kops := range []string{"1.36.2", "1.37.0"} {
		simulate(t, state.Direct, recent, func(b *bench) {
			b.keepsNodeGroups()
			before := b.boots("nodes-a")
			b.world.Do(func() {
				b.world.Knobs.KopsRelease = kops
				b.world.EditGroup("nodes-a", "ami-pending", "")
			})
			b.stopAfter("update-control-plane")
			b.finishAbort()
			require.Equal(b, before, b.boots("nodes-a"), kops)
		})
	}
}

func TestAbortLeavesNothingHalfDone(t *testing.T) {
	for mode, write := range map[state.Mode]string{state.Direct: "write nodeupconfig-nodes-a", state.Terraform: "write aws_s3_object.nodeupconfig-nodes-a"} {
		simulate(t, mode, small, func(b *bench) {
			afterAnUpgrade(b)
			b.onEffect(func(effect sim.Effect) sim.Fault {
				if effect.Name == write || effect.Name == "restore template" {
					return sim.CrashAfter
				}
				return ""
			})
			require.Error(b, b.upgrade())
			b.onEffect(func(sim.Effect) sim.Fault { return "" })
			b.finishAbort()
			require.True(b, b.group("nodes-a").Bootable)
			require.False(b, b.world.Summary().StateLocked)
		})
	}
}

func TestAReclaimOrAScaleUpWhileAnOldNodeIsPutBack(t *testing.T) {
	for name, c := range map[string]struct {
		disturb func(*sim.World)
		size    int
	}{
		"a reclaim":  {func(w *sim.World) { w.Reclaim(w.Machines()[len(w.Machines())-1].ID) }, 2},
		"a scale-up": {func(w *sim.World) { w.ScaleUp(0) }, 3},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, state.Direct, threeGroups, func(b *bench) {
				atABadCanary(b)
				b.before("attach", func() { c.disturb(b.world) })
				b.finish(0)
				require.Equal(b, []int{c.size, c.size}, []int{len(b.group("nodes-a").Nodes), b.group("nodes-a").MaxSize})
			})
		})
	}
}

func TestARollThatLeavesOutTheOnlyPendingGroupSaysSo(t *testing.T) {
	inEveryMode(t, threeGroups, func(b *bench) {
		b.world.Do(func() { b.world.EditGroup("nodes-b", "ami-new", "") })
		b.command(state.KindRoll)
		b.choose(nil, []string{"nodes-b"})
		b.requireStop(fault.Waiting, b.untilItStops(), "left out: nodes-b")
	})
}

func TestStatusAndListSayWhatTheNodesRun(t *testing.T) {
	listed := func(b *bench) string {
		service, _ := b.connect(b.world.NewProcess())
		cluster := service.Listed(b.Context(), func(context.Context) (model.Version, error) { return version("1.32.0"), nil })
		return output.ListText("s3://sim", upgrade.Listing{Clusters: []upgrade.Listed{cluster}})
	}
	simulate(t, state.Direct, sim.Options{ControlPlane: 3, Workers: []int{1}}, func(b *bench) {
		b.at("cordon", 2, sim.CrashBefore)
		require.Error(b, b.upgrade())
		b.finishAbort()
		require.Contains(b, listed(b), "mixed: 1.30.8 and 1.31.9")
		require.Regexp(b, `The cluster is mixed(?s:.*)control-plane-a +1.31.9\s+control-plane-b +1.30.8`, output.StatusText(*b.status(), ""))
		require.Contains(b, fmt.Sprint(b.status().Notices), "Part of the control plane has reached 1.31.9")

		b.finish(0)
		require.NotContains(b, listed(b), "mixed")
		b.finishCommand(state.KindRollback)
		require.Contains(b, listed(b), "mixed: 1.30.8 and 1.31.9, rolled back")
	})
}
