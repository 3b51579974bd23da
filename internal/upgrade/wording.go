package upgrade

import "github.com/kops-safe-upgrade/kops-safe-upgrade/state"

// Wording is how pages and notices speak of a run.
type Wording struct {
	// Title names it in a sentence, and Heading at the top of a page.
	Title, Heading string
	// Order says what it would do, and OrderToGoOn the same for one that is unfinished.
	Order, OrderToGoOn string
	// NothingToDo is the verdict on a cluster that needs no such run.
	NothingToDo string
	// HasTarget is set if it goes to a version at all.
	HasTarget bool
}

// WordingOf returns that for a run of a cluster.
func WordingOf(kind state.RunKind, cluster, from, to string) Wording {
	isThere := cluster + " is at Kubernetes " + to + ", and there is nothing to do."
	switch kind {
	case state.KindRoll:
		what := "what is pending in " + cluster + ", at " + to
		return Wording{Title: "the roll at " + to, Heading: "roll at " + to, Order: "Roll " + what, OrderToGoOn: "Continue rolling " + what, NothingToDo: isThere}
	case state.KindRollback:
		return Wording{
			Title: "the rollback of the workers", Heading: "rollback of the workers",
			Order: "Roll back the workers of " + cluster, OrderToGoOn: "Continue rolling back the workers of " + cluster,
			NothingToDo: "The workers of " + cluster + " are as they were before the last run, and there is nothing to do.",
		}
	case state.KindControlPlaneRollback:
		what := cluster + ", with its control plane, to what it ran before at " + to
		return Wording{
			Title: "the rollback of the control plane to " + to, Heading: "rollback of the control plane to " + to,
			Order: "Roll back " + what, OrderToGoOn: "Continue rolling back " + what,
			NothingToDo: cluster + " is as it was before the last run that changed its control plane, and there is nothing to do.", HasTarget: true,
		}
	}
	path := "from " + from + " to " + to
	return Wording{
		Title: "the upgrade " + path, Heading: "Kubernetes " + from + " to " + to,
		Order: "Upgrade " + cluster + " " + path, OrderToGoOn: "Continue upgrading " + cluster + " " + path, NothingToDo: isThere, HasTarget: true,
	}
}

// Wording is that of the run that is planned.
func (p *Plan) Wording() Wording { return WordingOf(p.Kind, p.Cluster, p.From.String(), p.To.String()) }

// Wording is that of the run.
func (s *Status) Wording() Wording { return WordingOf(s.Kind, s.Cluster, s.From, s.To) }

func titleOf(run *state.Run) string {
	return WordingOf(run.Purpose(), run.Cluster, run.From, run.To).Title
}
