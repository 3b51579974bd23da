package upgrade_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

var everything = []sim.Service{sim.Journal, sim.AWS, sim.Kubernetes}

// One command must finish, wherever the outage begins and however short the user's timeouts are.
func TestMatrixOfTenMinuteOutages(t *testing.T) {
	t.Parallel()
	impatient := func(parallel string) func(*bench) {
		return func(b *bench) {
			b.options = func(o *state.Options) { o.Parallel, o.ValidationTimeout.Duration = parallel, 5*time.Minute }
		}
	}
	cluster := sim.Options{ControlPlane: 3, Workers: []int{2}, Autoscaler: true, OutsideVPC: true}
	recentCluster := cluster
	recentCluster.Version = recent.Version
	outages := map[string][]sim.Service{"everything": everything, "journal": {sim.Journal}, "AWS": {sim.AWS}, "Kubernetes": {sim.Kubernetes}}
	for _, s := range []scenario{
		{"kops direct", state.Direct, cluster, impatient("")},
		{"terraform", state.Terraform, cluster, impatient("2")},
		{"1.37 direct", state.Direct, recentCluster, func(b *bench) {
			b.keepsNodeGroups()
			impatient(upgrade.DefaultOptions().Parallel)(b)
		}},
	} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			var clean sim.Summary
			effects := s.cleanRun(t, func(b *bench) { clean = b.requireUpgraded(b.request.Target.String()) })
			// Until the lease is taken there is no run, and the command fails as any other would.
			sampleEffects(t, 48, effects[4:], slices.Sorted(maps.Keys(outages)), func(t *testing.T, effect sim.Effect, outage string) {
				s.run(t, func(b *bench) {
					b.onEffect(func(e sim.Effect) sim.Fault {
						if e == effect {
							b.world.Disconnect(10*time.Minute, outages[outage]...)
						}
						return ""
					})
					require.NoError(b, b.upgrade())
					time.Sleep(10 * time.Minute)
					require.Equal(b, clean, b.requireUpgraded(b.request.Target.String()))
				})
			})
		})
	}
}

func TestNothingIsChangedWhileTheLeaseCannotBeProved(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{10}}, func(b *bench) {
		var began time.Time
		b.onEffect(func(effect sim.Effect) sim.Fault {
			if effect == (sim.Effect{Name: "cordon", N: 2}) {
				began = time.Now()
				b.world.Disconnect(10*time.Minute, sim.Journal)
			}
			if age := time.Since(began); age > 30*time.Second && age < 10*time.Minute {
				b.Errorf("%s came %s into the outage", effect, age)
			}
			return ""
		})
		require.NoError(b, b.upgrade())
		require.NotZero(b, began)
	})
}

func TestHalfPublishedUpdateIsRepairedFirst(t *testing.T) {
	simulate(t, state.Direct, production, func(b *bench) {
		var after []string
		b.onEffect(func(effect sim.Effect) sim.Fault {
			if effect == (sim.Effect{Name: "write ManagedFile/nodeupconfig-nodes-a", N: 1}) {
				b.world.Disconnect(time.Minute, everything...)
				after = []string{}
			} else if after != nil && effect.Name != sim.JournalWrite {
				after = append(after, effect.Name)
			}
			return ""
		})
		require.NoError(b, b.upgrade())
		require.Equal(b, "write LaunchTemplate/nodes-a."+sim.ClusterName, after[0])
	})
}

func TestRunDoesNotGoOnIfAnotherWroteDuringItsOutage(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		first, cutOff, done := b.world.NewProcess(), make(chan struct{}), make(chan error, 1)
		b.before("set version", func() {
			first.CutOff()
			close(cutOff)
		})
		go func() { done <- b.upgradeOn(b.Context(), first) }()
		<-cutOff
		_, err := b.abort()
		require.NoError(b, err)
		b.world.Do(first.Reconnect)
		b.requireStop(fault.Failed, <-done, "another run changed the journal")
		require.Equal(b, "aborted", b.status().State)
		require.Equal(b, "1.30.8", b.world.Summary().Spec.String())
	})
}

func TestOutageNeverCarriesARunPastItsStop(t *testing.T) {
	var writes int
	stopOnce := func(b *bench) {
		twoHops(b)
		b.stopAfter("set-version")
		require.Equal(b, "1.30.13", b.world.Summary().Spec.String())
		require.Equal(b, "waiting", b.status().State)
	}
	simulate(t, state.Direct, behind, func(b *bench) {
		stopOnce(b)
		writes = b.count(sim.JournalWrite)
	})
	for n := 2; n <= writes; n++ {
		simulate(t, state.Direct, behind, func(b *bench) {
			b.onEffect(func(effect sim.Effect) sim.Fault {
				if effect != (sim.Effect{Name: sim.JournalWrite, N: n}) {
					return ""
				}
				b.world.Disconnect(2*time.Minute, sim.Journal)
				return sim.LostReply
			})
			stopOnce(b)
		})
	}
}

func TestAcceptChangesDoesNotCoverWhatChangesDuringAnOutage(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.stopAfter("set-version")
		b.request.AcceptChanges = true
		b.before("cordon", func() {
			b.world.Disconnect(2*time.Minute, everything...)
			b.world.EditSpec("edited meanwhile")
		})
		b.requireStop(fault.Blocked, b.upgrade(), "spec.note changed")
	})
}

func TestStopInsideAnUpdateIsUrgent(t *testing.T) {
	writes := map[state.Mode]string{state.Direct: "write ManagedFile/nodeupconfig-control-plane-a", state.Terraform: "write aws_launch_template.control-plane-a-masters-sim-k8s-local"}
	inBothModes(t, sim.Options{}, func(b *bench) {
		b.before(writes[b.mode], func() { b.world.Disconnect(time.Hour, everything...) })
		service, request := b.on(b.world.NewProcess())
		outcome, err := service.Upgrade(b.Context(), request)
		b.requireStop(fault.Failed, err, "does not answer")
		require.Contains(b, outcome.Status.Notices[0], "URGENT")

		time.Sleep(time.Hour)
		require.Contains(b, b.status().Notices[0], "URGENT")
		b.stopAfter("roll-control-plane")
		require.Empty(b, b.status().Notices)
	})
}

func TestInterruptEndsTheWaitForTheStateStore(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		ctx, cancel := context.WithCancel(b.Context())
		defer time.AfterFunc(2*time.Minute, cancel).Stop()
		began := time.Now()
		b.before("set version", func() { b.world.Disconnect(time.Hour, everything...) })
		b.requireStop(fault.Interrupted, b.upgradeOn(ctx, b.world.NewProcess()), "interrupted")
		require.Equal(b, 2*time.Minute, time.Since(began))
	})
}

func TestDeletedJournalIsCalledGoneAndTheStoppedAutoscalerIsNamed(t *testing.T) {
	simulate(t, state.Terraform, small, func(b *bench) {
		oddAutoscaler(b)
		b.before("stop autoscaler", func() { b.world.DeleteObject(sim.JournalKey) })
		b.requireStop(fault.Failed, b.upgrade(), "the journal is gone from s3://sim/"+sim.JournalKey)

		require.NoError(b, b.upgrade())
		require.Contains(b, strings.Join(b.status().Notices, " "), "kube-system/cluster-autoscaler has 0 replicas")
	})
}

func TestAbortRefusesAnotherKopsOrEnvironment(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.stopAfter("update-control-plane")
		b.requireNoWrites(func() {
			b.environment = map[string]string{"KOPS_BASE_URL": "sha256:00"}
			_, err := b.abort()
			b.requireStop(fault.Usage, err, "KOPS_BASE_URL")

			b.environment, b.request.AcceptChanges = nil, true
			b.world.Do(func() { b.world.Knobs.KopsRelease = "1.32.4" })
			_, err = b.abort()
			b.requireStop(fault.Usage, err, "started with kops 1.32.0")
		})
	})
}

func TestStaleReadsOfALaunchTemplateAreNotTakenForAnotherWriter(t *testing.T) {
	for period := 2; period <= 5; period++ {
		t.Run(fmt.Sprintf("one read in %d is fresh", period), func(t *testing.T) {
			inBothModes(t, sim.Options{Workers: []int{1}}, func(b *bench) {
				reads := 0
				b.world.Do(func() {
					b.world.Knobs.StaleRead = func(written time.Time) bool {
						reads++
						return time.Since(written) < 45*time.Second && reads%period != 0
					}
				})
				b.stopBeforeTheRoll()
				require.NoError(b, b.upgrade())
				require.Equal(b, []string{"1.30.8"}, b.requireUpgraded("1.31.9").Groups["nodes-a"].Replaced)
			})
		})
	}
}

// In the first phase terraform may write a worker's template with the same user data, so no hash shows that a read is stale.
func TestOwnTemplateVersionThatShowsLateIsNotTakenForAnotherWriter(t *testing.T) {
	simulate(t, state.Terraform, sim.Options{Workers: []int{1}}, func(b *bench) {
		b.before("write aws_s3_object.cluster-completed-spec", func() {
			b.world.TouchTemplate("nodes-a")
			touched := time.Now()
			b.world.Knobs.StaleRead = func(written time.Time) bool { return written.Equal(touched) && time.Since(written) < 30*time.Second }
		})
		require.NoError(b, b.upgrade())
	})
}

func TestTerminationHookOfAnHourIsWaitedFor(t *testing.T) {
	simulate(t, state.Direct, sim.Options{Workers: []int{3}}, func(b *bench) {
		b.world.Do(func() { b.world.Knobs.TerminationHook = time.Hour })
		b.options = func(o *state.Options) { o.Parallel = "1" }
		require.NoError(b, b.upgrade())
		require.NotZero(b, b.count("terminate in group"))
		b.requireUpgraded("1.31.9")
	})
}

func TestNoPauseOrUpdateBeginsWithMinutesLeft(t *testing.T) {
	inBothModes(t, small, func(b *bench) {
		expireIn := func(left time.Duration) {
			b.world.Knobs.Credentials = model.Credentials{Temporary: true, Expires: time.Now().Add(left)}
		}
		b.world.Do(func() { expireIn(5 * time.Minute) })
		b.requireNoWrites(func() { b.requireStop(fault.Blocked, b.upgrade(), "aws-credentials") })

		b.world.Do(func() { expireIn(16 * time.Minute) })
		plan, err := b.plan()
		require.NoError(b, err)
		require.Contains(b, fmt.Sprint(plan.Checks), fmt.Sprintf("expire in 16 minutes, and the run may take %d", plan.EstimatedMinutes))

		b.before("set version", func() { expireIn(5 * time.Minute) })
		b.requireStop(fault.Blocked, b.upgrade(), "too soon to begin an update")
		require.Equal(b, "1.30.8", b.world.Summary().Applied.String())

		b.world.Do(func() { expireIn(time.Hour) })
		b.before("cordon", func() { expireIn(5 * time.Minute) })
		b.requireStop(fault.Blocked, b.upgrade(), "too soon to begin a pause")
		require.Zero(b, b.count("stop autoscaler"))

		b.world.Do(func() { expireIn(time.Hour) })
		require.NoError(b, b.upgrade())
	})
}

func TestDenialThatAWSCanForetellBlocksTheUpgradeAndWarnsInAPlan(t *testing.T) {
	for _, action := range []string{"ec2:CreateLaunchTemplateVersion", "autoscaling:DetachInstances", "ec2:TerminateInstances"} {
		simulate(t, state.Direct, small, func(b *bench) {
			b.world.Do(func() { b.world.Knobs.DeniedActions = []string{action} })
			b.requireNoWrites(func() {
				plan, err := b.plan()
				require.NoError(b, err)
				require.Contains(b, fmt.Sprint(plan.Checks), action)
				b.requireStop(fault.Blocked, b.upgrade(), action)
			})
		})
	}
}
