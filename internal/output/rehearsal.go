package output

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse"
)

// RehearsalVerdict has the first lines of a rehearsal's result.
func RehearsalVerdict(result rehearse.Result) []string {
	verdict := fmt.Sprintf("PASSED: the control plane starts, and every node drains. Allow roughly %d minutes.", result.EstimatedMinutes)
	if !result.Passed {
		verdict = "FAILED, with " + model.Count(len(result.Problems), "problem") + "."
	}
	return []string{verdict, fmt.Sprintf("Rehearsed Kubernetes %s to %s on a copy of %s, with %s and %s.",
		result.From, result.To, result.Cluster, model.Count(result.Nodes, "node"), model.Count(result.Pods, "pod"))}
}

// RehearsalText shortens the workloads and the waves, unless it is verbose.
func RehearsalText(result rehearse.Result, verbose bool) string {
	var p page
	for _, line := range RehearsalVerdict(result) {
		p.line("%s", line)
	}
	if !result.Passed {
		p.heading("Problems")
	}
	for _, problem := range result.Problems {
		p.line("  - %s", problem.Message)
		p.line("    Reason: %s", problem.Reason)
		p.line("    Fix: %s", problem.Fix)
	}

	var workloads, waves [][]string
	for _, workload := range result.Workloads {
		workloads = append(workloads, []string{workload.String(), FewestReady(workload)})
	}
	for i, wave := range result.Waves {
		waves = append(waves, WaveCells(i, wave))
	}
	p.shortTable("Fewest ready replicas", workloads, verbose)
	p.shortTable("Waves", waves, verbose)
	p.heading("Not rehearsed")
	for _, note := range result.NotRehearsed {
		p.line("  - %s", note)
	}
	return p.String()
}

// FewestReady says how low a workload falls.
func FewestReady(workload rehearse.Workload) string {
	text := fmt.Sprintf("%d of %d", workload.FewestReady, workload.Ready)
	if workload.FewestReady == 0 {
		text += ": it is down for a while"
	}
	return text
}

// WaveCells has a wave's number, its hop, its size and its groups.
func WaveCells(index int, wave rehearse.Wave) []string {
	noun := "worker"
	if wave.ControlPlane {
		noun = "control-plane node"
	}
	return []string{strconv.Itoa(index + 1), wave.Hop.String(), model.Count(len(wave.Nodes), noun), strings.ReplaceAll(model.Brief(wave.Groups), ";", ",")}
}

func (p *page) shortTable(title string, rows [][]string, verbose bool) {
	const maxRows = 12
	if len(rows) == 0 {
		return
	}
	p.heading(title)
	if verbose || len(rows) <= maxRows+1 {
		p.table(rows)
		return
	}
	p.table(rows[:maxRows])
	p.line("  and %d more; --verbose lists them all", len(rows)-maxRows)
}
