package output

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mattn/go-runewidth"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

func rolling(now time.Time, groups int, activity string) upgrade.Status {
	status := upgrade.Status{
		Cluster: "prod", State: "running", From: "1.30.8", To: "1.31.9", StartedAt: now.Add(-65 * time.Minute), SecondsLeft: 700,
		Activity: activity, ActivitySince: now.Add(-42 * time.Second),
	}
	stepState, ofRollbacks := state.StepDone, []string{"reattach-nodes", "give-back", "hold-statefulsets", "release-statefulsets", "update-addons"}
	for _, id := range slices.DeleteFunc(steps.IDs(), func(id string) bool { return slices.Contains(ofRollbacks, id) }) {
		step := state.Step{ID: id, Hop: "1.31.9", State: stepState}
		if id == "roll-nodes" {
			step.State, stepState = state.StepRunning, state.StepPending
		}
		status.Steps = append(status.Steps, step)
	}
	status.Rolls = []state.Roll{{Hop: "1.31.9", Step: "roll-control-plane", Group: "control-plane", Total: 1, Replaced: 1}}
	for i := range groups {
		status.Rolls = append(status.Rolls, state.Roll{Hop: "1.31.9", Step: "roll-nodes", Group: fmt.Sprint("nodes-", i), Total: 4, Replaced: max(0, 4-2*i)})
	}
	return status
}

func TestBoard(t *testing.T) {
	now := time.Now()
	rows := board{status: rolling(now, 3, "Waiting for the workers"), now: now, width: 79}.rows()
	require.Equal(t, `prod  1.30.8 → 1.31.9
✓ preflight  ✓ snapshot  ✓ set-version  ✓ update-control-plane
✓ apply-control-plane  ✓ roll-control-plane  ✓ settle-addons
✓ pause-autoscalers  ✓ update-nodes  ✓ apply-nodes  ✓ verify-node-config
▸ roll-nodes  · resume-autoscalers  · validate
  nodes-0 ████████████████████████████████████████ 4/4
  nodes-1 ████████████████████░░░░░░░░░░░░░░░░░░░░ 2/4
  nodes-2 ░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░░ 0/4
Now (42s): Waiting for the workers
1h05m spent, about 12m left`, strings.Join(rows[1:], "\n"))
}

func TestBoardFitsAndCarriesNoEscapeOfTheClusters(t *testing.T) {
	now := time.Now()
	status := rolling(now, 50, strings.Repeat("ポッド \x1b[2J\n", 100))
	status.ScalingPaused, status.Rolls[2].Group = true, strings.Repeat("長\x1b", 100)
	for width := minBoardWidth - 1; width < 200; width++ {
		rows := board{status: status, now: now, width: width}.rows()
		require.LessOrEqual(t, len(rows), maxBoardRows)
		require.Contains(t, rows[len(rows)-1], "spent")
		require.Regexp(t, `2/4\n(?s:.*)other groups`, strings.Join(rows, "\n"), "the group under way is shown")
		for _, row := range rows {
			require.LessOrEqual(t, runewidth.StringWidth(row), width)
			require.NotRegexp(t, "[\x1b\n]", row)
		}
	}
}

func TestNoColorTurnsColourOff(t *testing.T) {
	for value, coloured := range map[string]bool{"": true, "1": false} {
		display := NewDisplay(&bytes.Buffer{}, false, func(name string) string { return map[string]string{"NO_COLOR": value}[name] })
		rows := board{status: rolling(time.Now(), 1, ""), width: 79, palette: display.palette}.rows()
		require.Equal(t, coloured, strings.Contains(strings.Join(rows, ""), "\x1b["))
	}
}

func TestHeartbeatComesAfterEachMinuteOfSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var screen bytes.Buffer
		began := time.Now()
		display := NewDisplay(&screen, false, func(string) string { return "" })
		say := func(line string) { _, _ = fmt.Fprintln(display, time.Since(began), line) }
		status := rolling(began, 3, "Waiting for a drain")
		stop := display.Follow(func() upgrade.Status { return status }, say)
		time.Sleep(30 * time.Second)
		say("news")
		time.Sleep(150 * time.Second)
		stop()
		require.Equal(t, `30s news
1m30s Still at roll-nodes, 6 of 12 replaced (1h06m spent, about 12m left after this wait): Waiting for a drain
2m30s Still at roll-nodes, 6 of 12 replaced (1h07m spent, about 12m left after this wait): Waiting for a drain
`, screen.String())
	})
}

func TestAnEstimateLeavesOutALongWait(t *testing.T) {
	now := time.Now()
	status := rolling(now, 1, "Waiting for the workers")
	require.Contains(t, heartbeat(status, now), "about 12m left): Waiting")
	require.Contains(t, heartbeat(status, now.Add(5*time.Minute)), "about 12m left after this wait): Waiting")
}
