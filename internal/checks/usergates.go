package checks

import "github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"

// gates only warns of one that is closed, since waiting is what a gate is for.
func gates(facts Facts) (Finding, error) {
	given := facts.Options.GateCommands + len(facts.Options.GateQueries)
	if given == 0 {
		return found(Pass, "no gate is given"), nil
	}
	switch answers := facts.Gates(); {
	case len(answers.Unreachable) > 0:
		return found(Fail, "%s", model.Brief(answers.Unreachable)).withFix("Correct --gate, --gate-query or --prometheus. A gate that cannot be checked blocks every drain."), nil
	case len(answers.Closed) > 0:
		return found(Warn, "%s", model.Brief(answers.Closed)).withFix("No drain begins until it opens, and after --gate-timeout the run pauses."), nil
	}
	return found(Pass, "every gate is open"), nil
}
