package output

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const (
	minBoardWidth = 50
	// maxBoardRows leaves a few lines of the log in view on a terminal of 24.
	maxBoardRows    = 18
	maxActivityRows = 2
)

// palette colours text if it is true.
type palette bool

type colour string

const (
	plain  colour = ""
	bold   colour = "1"
	faint  colour = "2"
	green  colour = "32"
	yellow colour = "1;33"
)

func (p palette) paint(c colour, text string) string {
	if !p || c == plain {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// board is a run at a glance. No row is wider than width, since a wrapped one would spoil the next redraw.
type board struct {
	status upgrade.Status
	now    time.Time
	width  int
	palette
}

func (b board) rows() []string {
	title := fmt.Sprintf("%s  %s → %s", b.status.Cluster, b.status.From, b.status.To)
	if b.status.From == b.status.To {
		title = b.status.Cluster + "  " + b.status.Wording().Heading
	}
	if b.status.Aborting {
		title += "  aborting"
	}
	head := append([]string{b.fit(faint, strings.Repeat("─", b.width)), b.fit(bold, title)}, b.steps()...)
	foot := b.activity()
	if b.status.ScalingPaused {
		foot = append(foot, b.fit(yellow, "Scaling is paused."))
	}
	foot = append(foot, b.fit(bold, times(b.status, b.now)))
	rows := slices.Concat(head, b.bars(maxBoardRows-len(head)-len(foot)), foot)
	return rows[:min(len(rows), maxBoardRows)]
}

func (b board) fit(c colour, text string) string {
	return b.paint(c, runewidth.Truncate(Plain(text), b.width, "…"))
}

// steps flows the steps of the current hop over as few rows as they need.
func (b board) steps() (rows []string) {
	if b.status.Aborting {
		return nil
	}
	used := b.width
	add := func(c colour, word string) {
		width := runewidth.StringWidth(word)
		if used+2+width > b.width {
			rows, used = append(rows, b.fit(c, word)), width
		} else {
			rows[len(rows)-1] += "  " + b.fit(c, word)
			used += 2 + width
		}
	}
	hop := currentStep(b.status).Hop
	if hops := b.status.Hops; len(hops) > 1 {
		add(plain, fmt.Sprintf("Hop %d of %d, to %s:", 1+slices.IndexFunc(hops, func(h state.Hop) bool { return h.Version == hop }), len(hops), hop))
	}
	for _, step := range b.status.Steps {
		switch {
		case step.Hop != hop:
		case step.State == state.StepDone:
			add(green, "✓ "+step.ID)
		case step.State == state.StepPending:
			add(faint, "· "+step.ID)
		default:
			add(yellow, "▸ "+step.ID)
		}
	}
	return rows
}

// bars shows the groups of the current step. If they do not all fit, those under way come first, and then those to come.
func (b board) bars(room int) (rows []string) {
	rolls := currentRolls(b.status)
	if room <= 0 || len(rolls) == 0 {
		return nil
	}
	if len(rolls) > room {
		rank := func(r state.Roll) int {
			switch r.Replaced {
			case r.Total:
				return 2
			case 0:
				return 1
			}
			return 0
		}
		slices.SortStableFunc(rolls, func(a, b state.Roll) int { return cmp.Compare(rank(a), rank(b)) })
		others := sum(rolls[room-1:])
		others.Group = fmt.Sprintf("%d other groups", len(rolls)-room+1)
		rolls = append(rolls[:room-1], others)
	}
	nameWidth := 0
	for _, roll := range rolls {
		nameWidth = min(max(nameWidth, runewidth.StringWidth(Plain(roll.Group))), b.width/2)
	}
	const countWidth, widestBar = len(" 1000/1000"), 40
	for _, roll := range rolls {
		var bar strings.Builder
		stats := decor.Statistics{Total: int64(roll.Total), Current: int64(roll.Replaced), AvailableWidth: min(b.width-nameWidth-3-countWidth, widestBar)}
		_ = mpb.BarStyle().Lbound("").Rbound("").Filler("█").Tip("█").Padding("░").Build().Fill(&bar, stats) // It writes to memory.
		name := runewidth.FillRight(runewidth.Truncate(Plain(roll.Group), nameWidth, "…"), nameWidth)
		c := plain
		if roll.Replaced == roll.Total {
			c = green
		}
		rows = append(rows, b.fit(c, fmt.Sprintf("  %s %s %d/%d", name, &bar, roll.Replaced, roll.Total)))
	}
	return rows
}

func (b board) activity() (rows []string) {
	if b.status.Activity == "" {
		return nil
	}
	text := Plain("Now (" + brief(b.now.Sub(b.status.ActivitySince)) + "): " + b.status.Activity)
	for len(rows) < maxActivityRows-1 && runewidth.StringWidth(text) > b.width {
		row := runewidth.Truncate(text, b.width, "")
		if space := strings.LastIndexByte(row, ' '); space > len(row)/2 {
			row = row[:space]
		}
		rows, text = append(rows, row), " "+text[len(row):]
	}
	return append(rows, b.fit(plain, text))
}

// heartbeat is the board in one line.
func heartbeat(status upgrade.Status, now time.Time) string {
	line := "Still at " + currentStep(status).ID
	if status.Aborting {
		line = "Still aborting"
	} else if all := sum(currentRolls(status)); all.Total > 0 {
		line += fmt.Sprintf(", %d of %d replaced", all.Replaced, all.Total)
	}
	line += " (" + times(status, now) + ")"
	if status.Activity != "" {
		line += ": " + status.Activity
	}
	return line
}

// currentStep is the first that is not done, or else the last.
func currentStep(status upgrade.Status) state.Step {
	if i := slices.IndexFunc(status.Steps, func(step state.Step) bool { return step.State != state.StepDone }); i >= 0 {
		return status.Steps[i]
	}
	if len(status.Steps) == 0 {
		return state.Step{}
	}
	return status.Steps[len(status.Steps)-1]
}

func currentRolls(status upgrade.Status) []state.Roll {
	step := currentStep(status)
	return model.Where(status.Rolls, func(roll state.Roll) bool { return !status.Aborting && roll.Hop == step.Hop && roll.Step == step.ID })
}

func sum(rolls []state.Roll) (all state.Roll) {
	for _, roll := range rolls {
		all.Total, all.Replaced = all.Total+roll.Total, all.Replaced+roll.Replaced
	}
	return all
}

const longWait = 2 * time.Minute

func times(status upgrade.Status, now time.Time) string {
	text := brief(now.Sub(status.StartedAt)) + " spent"
	if minutes := (status.SecondsLeft + 59) / 60; minutes > 0 {
		text += ", about " + strings.TrimSuffix(brief(time.Duration(minutes)*time.Minute), "00s") + " left"
		// The estimate knows nothing of a wait that goes on and on.
		if status.Activity != "" && now.Sub(status.ActivitySince) > longWait {
			text += " after this wait"
		}
	}
	return text
}

// brief writes a duration in its two largest units. Another machine's clock can make one negative.
func brief(d time.Duration) string {
	seconds := max(0, int(d.Round(time.Second).Seconds()))
	switch {
	case seconds >= 3600:
		return fmt.Sprintf("%dh%02dm", seconds/3600, seconds/60%60)
	case seconds >= 60:
		return fmt.Sprintf("%dm%02ds", seconds/60, seconds%60)
	}
	return fmt.Sprintf("%ds", seconds)
}
