package rehearse

import (
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Result is what a rehearsal has found. Its JSON form is a promise to other programs.
type Result struct {
	Cluster string        `json:"cluster"`
	From    model.Version `json:"from"`
	To      model.Version `json:"to"`
	// Passed is set if there is no problem.
	Passed   bool      `json:"passed"`
	Problems []Problem `json:"problems"`
	// Nodes and Pods count what was copied.
	Nodes int `json:"nodes"`
	Pods  int `json:"pods"`
	// Workloads are those that lose a ready pod on the way, the hardest hit first. Those of a problem are left out.
	Workloads []Workload `json:"workloads"`
	Waves     []Wave     `json:"waves"`
	// EstimatedMinutes is for the real upgrade.
	EstimatedMinutes int `json:"estimatedMinutes"`
	// NotRehearsed says what the real upgrade has, and the copy had not.
	NotRehearsed []string `json:"notRehearsed"`
}

// Kind sorts problems.
type Kind string

// The kinds of problem.
const (
	// RefusedSetting keeps a program from starting.
	RefusedSetting Kind = "refused-setting"
	// UntriedSetting is one that changes, and that a rehearsal must leave out.
	UntriedSetting Kind = "untried-setting"
	// UnschedulablePod is an evicted pod's successor that finds no node, and RejectedPod one that is never created.
	UnschedulablePod Kind = "unschedulable-pod"
	RejectedPod      Kind = "rejected-pod"
	BlockedDrain     Kind = "blocked-drain"
)

// Problem would stop the upgrade, or leave a workload with fewer replicas.
type Problem struct {
	Kind Kind          `json:"kind"`
	Hop  model.Version `json:"hop"`
	// Program and Field are set for a setting, and Group too if it is in an instance group's spec.
	Program string `json:"program,omitempty"`
	Field   string `json:"field,omitempty"`
	Group   string `json:"group,omitempty"`
	// Workload is such as "Deployment shop/cart". Node is the one whose drain has shown the problem.
	Workload string `json:"workload,omitempty"`
	Node     string `json:"node,omitempty"`
	Message  string `json:"message"`
	// Reason is in the words of the program, the scheduler or the eviction API.
	Reason string `json:"reason"`
	Fix    string `json:"fix"`
}

// Workload says how low one falls.
type Workload struct {
	Kind      model.Kind `json:"kind"`
	Namespace string     `json:"namespace"`
	Name      string     `json:"name"`
	// Ready is the count before the upgrade.
	Ready       int `json:"ready"`
	FewestReady int `json:"fewestReady"`
}

func (w Workload) String() string { return string(w.Kind) + " " + w.Namespace + "/" + w.Name }

// Wave has nodes that are replaced at about the same time. Each begins when one of the wave before is done.
type Wave struct {
	Hop          model.Version `json:"hop"`
	ControlPlane bool          `json:"controlPlane"`
	Groups       []string      `json:"groups"`
	// Nodes that the rehearsal itself has launched, in an earlier hop, have made-up names.
	Nodes []string `json:"nodes"`
}

// Err is nil if the rehearsal has passed.
func (r *Result) Err() error {
	if r.Passed {
		return nil
	}
	first := r.Problems[0]
	return fault.New(fault.Blocked, "the rehearsal found %s: %s", model.Count(len(r.Problems), "problem"), first.Message).WithFix("%s", first.Fix)
}

// add passes over a problem that an earlier hop, or another group, has shown already.
func (r *Result) add(problem Problem) {
	isSame := func(other Problem) bool {
		return other.Kind == problem.Kind && other.Workload == problem.Workload && other.Program == problem.Program &&
			other.Field == problem.Field && other.Group == problem.Group && (problem.Workload != "" || other.Reason == problem.Reason)
	}
	if !slices.ContainsFunc(r.Problems, isSame) {
		r.Problems = append(r.Problems, problem)
	}
}

func (r *Result) note(notes ...string) {
	for _, note := range notes {
		if !slices.Contains(r.NotRehearsed, note) {
			r.NotRehearsed = append(r.NotRehearsed, note)
		}
	}
}
