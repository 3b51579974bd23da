package upgrade_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (b *bench) latestReport() *upgrade.Report {
	service, _ := b.on(b.world.NewProcess())
	report, err := service.Report(b.Context(), "")
	require.NoError(b, err)
	return report
}

func (b *bench) killDuringFirstUpdate() {
	b.at("write ManagedFile/nodeupconfig-control-plane-a", 1, sim.CrashAfter)
	require.Error(b, b.upgrade())
}

func (b *bench) unlockFromElsewhere() (holder string) {
	service, _ := b.on(b.world.NewProcess())
	_, err := service.Unlock(b.Context(), func(string) error { return nil })
	require.NoError(b, err)
	return service.Holder
}

func TestReportNamesAnUnlockEvenAfterAResume(t *testing.T) {
	simulate(t, state.Direct, small, func(b *bench) {
		b.killDuringFirstUpdate()
		first := strings.TrimPrefix(b.latestReport().Events[0].Message, "Started by ")
		second := b.unlockFromElsewhere()
		require.NoError(b, b.upgrade())

		var messages []string
		for _, event := range b.latestReport().Events {
			messages = append(messages, event.Message)
		}
		require.Contains(b, messages, "Unlocked by "+second+", who took the lock from "+first)
	})
}

func TestNoStepIsShownAsRunningOnceItsProcessHasGone(t *testing.T) {
	for name, afterwards := range map[string]func(*bench){
		"aborted":   func(b *bench) { _, err := b.abort(); require.NoError(b, err) },
		"unlocked":  func(b *bench) { b.unlockFromElsewhere() },
		"abandoned": func(*bench) { time.Sleep(time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, state.Direct, small, func(b *bench) {
				b.killDuringFirstUpdate()
				afterwards(b)
				for _, steps := range [][]state.Step{b.status().Steps, b.latestReport().Steps} {
					i := slices.IndexFunc(steps, func(step state.Step) bool { return step.ID == "update-control-plane" })
					require.Equal(b, state.StepFailed, steps[i].State)
				}
			})
		})
	}
}
