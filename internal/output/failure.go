package output

import (
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// Failure is why a command stopped short. Its JSON form is a promise to other programs.
type Failure struct {
	ExitCode int    `json:"exitCode"`
	Message  string `json:"message"`
	Fix      string `json:"fix,omitempty"`
	// Cluster says what state the cluster is in, and Next is the command that continues.
	Cluster string `json:"cluster,omitempty"`
	Next    string `json:"next,omitempty"`
	Log     string `json:"log,omitempty"`
}

// Text is one line if nothing was changed, and otherwise what happened, how things stand, and what to run.
func (f Failure) Text() string {
	var p page
	label := "Error:"
	if kind := fault.Kind(f.ExitCode); kind == fault.Waiting || kind == fault.Interrupted {
		label = "Stopped:"
	}
	if f.Next == "" {
		p.line("%s %s. %s", label, strings.TrimSuffix(f.Message, "."), f.Fix)
		if f.Log != "" {
			p.line("Log: %s", f.Log)
		}
		return p.String()
	}
	p.line("")
	for _, row := range [][2]string{{label, f.Message}, {"Cluster:", f.Cluster}, {"Fix:", f.Fix}, {"Next:", f.Next}, {"Log:", f.Log}} {
		if row[1] != "" {
			p.line("%-8s %s", row[0], row[1])
		}
	}
	return p.String()
}

// ClusterState says in a sentence or two how a run that stopped has left its cluster.
func ClusterState(status upgrade.Status) string {
	if status.Aborting {
		return strings.Join(append([]string{"The abort is unfinished."}, status.Notices...), " ")
	}
	if len(status.GroupsLeft) > 0 {
		return strings.Join(append([]string{"Every node is done, except those of " + model.Brief(status.GroupsLeft) + "."}, status.Notices...), " ")
	}
	return strings.Join(append([]string{steps.StandingOf(status.Kind, status.Steps)}, status.Notices...), " ")
}
