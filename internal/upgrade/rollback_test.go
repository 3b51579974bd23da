package upgrade_test

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// afterAnUpgrade finishes one, and turns to its rollback.
func afterAnUpgrade(b *bench) {
	b.finish(0)
	b.command(state.KindRollback)
}

// atABadCanary leaves a roll to a new image stopped, with an old node detached.
func atABadCanary(b *bench) {
	b.world.Do(func() {
		b.world.EditGroup("nodes-a", "ami-bad", "")
		b.world.Knobs.BrokenDaemonSet = func(node model.Node) bool { return b.world.ImageOf(node) == "ami-bad" }
	})
	b.command(state.KindRoll)
	err := b.untilItStops()
	b.requireStop(fault.Failed, err, "the canaries")
	require.Contains(b, fault.FixOf(err), "kops-safe-upgrade diagnose")
	b.command(state.KindRollback)
}

func (b *bench) requireWorkersAt(kubelet string, names ...string) {
	b.Helper()
	for _, name := range names {
		group := b.group(name)
		require.True(b, group.Bootable, name)
		require.Equal(b, kubelet, group.Config.String(), name)
		require.Equal(b, slices.Repeat([]string{kubelet}, len(group.Nodes)), group.Nodes, name)
	}
}

func TestRollbackOfAFinishedUpgradeAndForwardAgain(t *testing.T) {
	inEveryMode(t, threeGroups, func(b *bench) {
		afterAnUpgrade(b)
		b.choose([]string{"nodes-b"}, nil)
		b.finish(0)
		b.requireWorkersAt("1.32.8", "nodes-b")
		b.requireWorkersAt("1.33.9", "control-plane-a", "nodes-a", "nodes-c")

		b.options = nil
		b.finish(0)
		b.world.Do(func() { b.world.ScaleUp(2) })
		time.Sleep(time.Minute)
		b.requireWorkersAt("1.32.8", "nodes-a", "nodes-b", "nodes-c")
		require.Equal(b, []int{1, 4, 2, 2}, b.replaced())
		status := output.StatusText(*b.status(), "")
		require.Contains(b, status, "the rollback of the workers is done")
		require.Contains(b, status, "moves these groups forward again")
		require.Contains(b, status, "kubernetesVersion must stay at 1.33.9")
		b.requireNoWrites(func() { require.NoError(b, b.upgrade()) })

		b.request = upgrade.Request{Target: target("1.33.9")}
		b.finish(0)
		b.requireUpgraded("1.33.9")
	})
}

func TestRollbackOfABadImageKeepsEveryOldNode(t *testing.T) {
	inEveryMode(t, threeGroups, func(b *bench) {
		var before, after []string
		b.world.Do(func() { b.world.EachNode(func(node *model.Node) { before = append(before, node.Name) }) })
		atABadCanary(b)
		b.finish(0)

		b.world.Do(func() { b.world.EachNode(func(node *model.Node) { after = append(after, node.Name) }) })
		require.Equal(b, before, after)
		require.Equal(b, sim.GroupSummary{
			Config: version("1.32.8"), Bootable: true, Image: "ami-sim", MaxSize: 2, Nodes: []string{"1.32.8", "1.32.8"}, Replaced: []string{"1.32.8"},
		}, b.group("nodes-a"))
		require.EqualValues(b, 2, b.world.Summary().AutoscalerReplicas)
		require.Contains(b, b.status().Notices, "To keep nodes-a as it was, revert in the spec: image: ami-bad → ami-sim.")
	})
}

func TestAbortOfARollPutsThePublishedConfigurationBack(t *testing.T) {
	inBothModes(t, threeGroups, func(b *bench) {
		b.world.Do(func() { b.world.EditGroup("nodes-b", "", " maxPods") })
		atABadCanary(b)
		status, err := b.abort()
		require.NoError(b, err)
		require.Equal(b, []string{"ami-sim", ""}, []string{b.group("nodes-a").Image, b.group("nodes-b").Setting})
		require.NotContains(b, fmt.Sprint(status.Notices), "kops delete instance")

		b.finish(0)
		b.requireWorkersAt("1.32.8", "nodes-a", "nodes-b")
		b.world.Do(func() {
			b.world.EachNode(func(node *model.Node) { require.Equal(b, "ami-sim", b.world.ImageOf(*node)) })
		})
	})
}

func TestRollbackOfKarpentersPools(t *testing.T) {
	for _, generation := range []sim.Generation{sim.LaunchTemplates, sim.OwnNodeClass, sim.GeneratedPools} {
		inBothModes(t, withKarpenter(generation), func(b *bench) {
			before := b.world.Summary()
			afterAnUpgrade(b)
			b.finish(0)
			b.requireWorkersAt("1.30.8", sim.PoolName)
			require.Equal(b, before.PoolSpec, b.world.Summary().PoolSpec)
		})
	}
}

func TestRollbackIsRefusedBeforeAnyChange(t *testing.T) {
	for says, c := range map[string]struct {
		kind    fault.Kind
		cluster sim.Options
		prepare func(*bench)
	}{
		"no recorded run":             {fault.Usage, small, func(*bench) {}},
		"has not changed the workers": {fault.Usage, small, func(b *bench) { b.stopAfter("settle-addons") }},
		"did not save": {fault.Usage, small, func(b *bench) {
			b.finish(0)
			b.world.Do(func() {
				b.world.PutObject(sim.JournalKey, regexp.MustCompile(`"savedBoots": ?true,`).ReplaceAll(b.world.Objects()[sim.JournalKey], nil))
			})
		}},
		"the image ami-sim, which the group nodes-a had, no longer exists": {fault.Blocked, small, func(b *bench) {
			b.finish(0)
			b.world.Do(func() { b.world.Knobs.GoneImage = "ami-sim" })
		}},
		"would go back to 1.28.9": {fault.Blocked, sim.Options{WorkersAt: version("1.28.9"), Workers: []int{1}}, func(b *bench) {
			b.request.Target, b.request.Via = target("1.32.5"), []model.Version{version("1.31.9")}
			b.finish(0)
			b.request.Via = nil
		}},
	} {
		t.Run(says, func(t *testing.T) {
			simulate(t, state.Direct, c.cluster, func(b *bench) {
				c.prepare(b)
				b.command(state.KindRollback)
				b.requireNoWrites(func() { b.requireStop(c.kind, b.upgrade(), says) })
			})
		})
	}
}

var (
	twoGroups = sim.Options{Version: version("1.32.8"), Workers: []int{1, 1}, Autoscaler: true}

	rollScenarios = []scenario{
		{"roll direct", state.Direct, twoGroups, editTwoGroups},
		{"roll terraform", state.Terraform, twoGroups, editTwoGroups},
		{"rollback direct", state.Direct, small, afterAnUpgrade},
		{"rollback terraform", state.Terraform, small, afterAnUpgrade},
		{"rollback external", state.External, small, afterAnUpgrade},
		{"rollback of generated pools", state.Direct, withKarpenter(sim.GeneratedPools), afterAnUpgrade},
		{"rollback at a canary", state.Direct, small, func(b *bench) {
			b.options = func(o *state.Options) { o.ValidationTimeout.Duration = 2 * time.Minute }
			atABadCanary(b)
		}},
		{"1.37 roll", state.Direct, twoGroups, func(b *bench) {
			b.keepsNodeGroups()
			editTwoGroups(b)
		}},
		{"1.37 rollback", state.Direct, recent, func(b *bench) {
			b.keepsNodeGroups()
			afterAnUpgrade(b)
		}},
	}
)

func TestMatrixOfFaultsInARollOrARollback(t *testing.T) {
	t.Parallel()
	for _, s := range rollScenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			s.meetEveryFault(t, func(b *bench) sim.Summary {
				require.Equal(b, "done", b.status().State)
				return b.world.Summary()
			})
		})
	}
}
