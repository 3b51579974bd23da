package output

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// StatusText shows a run, step by step. If it is unfinished, next is the command that continues it.
func StatusText(status upgrade.Status, next string) string {
	var p page
	if status.State == "none" {
		p.line("%s has no recorded run.", status.Cluster)
		return p.String()
	}
	p.line("%s: %s is %s.", status.Cluster, status.Wording().Title, StateText(status))
	if status.Holder != nil {
		p.line("Locked by %s, last heard from at %s.", status.Holder.Name, status.Holder.RenewedAt.Format(time.RFC3339))
	}
	if pause := status.PauseRequested; pause != nil {
		p.line("%s asked for a pause at %s. The run finishes the nodes that it is draining first.", pause.By, pause.At.Format(time.RFC3339))
	}
	if pause := status.Paused; pause != nil && pause.By != "" {
		p.line("Paused by %s, who asked at %s.", pause.By, pause.At.Format(time.RFC3339))
	}
	for _, hop := range status.Hops {
		var rows [][]string
		for _, step := range status.Steps {
			if step.Hop != hop.Version {
				continue
			}
			row := []string{string(step.State), step.ID}
			if step.State == state.StepDone {
				row = append(row, step.EndedAt.Sub(step.StartedAt).Round(time.Second).String())
			}
			rows = append(rows, row)
		}
		p.heading("Steps" + towards(status.Wording(), hop.Version))
		p.table(rows)
	}
	if rolls := currentRolls(status); len(rolls) > 0 {
		var rows [][]string
		for _, roll := range rolls {
			rows = append(rows, []string{roll.Group, fmt.Sprintf("%d of %d", roll.Replaced, roll.Total)})
		}
		p.heading("Replaced in " + rolls[0].Step)
		p.table(rows)
	}
	if status.Mixed && status.State != string(state.Running) {
		var rows [][]string
		for _, group := range slices.Sorted(maps.Keys(status.Seen.Kubelets)) {
			rows = append(rows, []string{group, strings.Join(status.Seen.Kubelets[group], ", ")})
		}
		p.heading("The cluster is mixed, as seen at " + status.Seen.At.Format(time.RFC3339))
		p.table(rows)
	}
	if status.State == string(state.Running) {
		p.heading(heartbeat(status, time.Now()))
	}
	if len(status.Restore) > 0 {
		p.heading("To restore etcd, only if its data is lost. Every write since the backup goes with it.")
	}
	for i, step := range status.Restore {
		p.line("  %d. %s", i+1, step.Text)
		for _, command := range step.Commands {
			p.line("       %s", command)
		}
	}
	p.notices(status.Notices)
	if status.Stop != nil {
		p.heading("Stopped: " + status.Stop.Message)
		if status.Stop.Fix != "" {
			p.line("Fix:     %s", status.Stop.Fix)
		}
		p.line("Next:    %s", next)
	}
	return p.String()
}

// StateText names the state of a run in words.
func StateText(status upgrade.Status) string {
	switch {
	case status.Aborting:
		return "being aborted (" + status.State + ")"
	case status.Paused != nil:
		return "paused"
	case status.State == string(state.Failed):
		return "unfinished (failed)"
	}
	return status.State
}

// ResultText sums up a run that has finished.
func ResultText(status upgrade.Status) string {
	var p page
	took := status.EndedAt.Sub(status.StartedAt).Round(time.Second)
	isUpgrade := status.Wording().HasTarget && !status.Kind.GoesBack()
	switch done, aborted := status.State == string(state.Done), status.State == string(state.Aborted); {
	case isUpgrade && done:
		p.line("%s was upgraded from Kubernetes %s to %s, in %s.", status.Cluster, status.From, status.To, took)
	case isUpgrade && aborted:
		p.line("The upgrade of %s to %s is aborted.", status.Cluster, status.To)
	case done || aborted:
		p.line("%s: %s is %s, after %s.", status.Cluster, status.Wording().Title, status.State, took)
	}
	p.list(status.Notices)
	return p.String()
}

// towards names a hop, if the run goes to a version at all.
func towards(wording upgrade.Wording, version string) string {
	if !wording.HasTarget {
		return ""
	}
	return " to " + version
}

// PauseText says what a request for a pause will do.
func PauseText(status upgrade.Status) string {
	var p page
	if status.PauseRequested == nil {
		p.line("No run is active on %s. One that is still checking will pause before it changes anything; one that starts later is not affected.", status.Cluster)
		return p.String()
	}
	p.line("Asked %s to pause. It finishes the nodes that it is draining, starts no other, and exits 5.", status.Holder.Name)
	p.line("Follow it with `kops-safe-upgrade status --watch`, and go on with `kops-safe-upgrade resume`.")
	p.list(status.Notices)
	return p.String()
}
