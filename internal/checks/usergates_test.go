package checks

import "github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"

func withGates(answers model.GateAnswers) func(*cluster) {
	return func(c *cluster) { c.options.GateCommands, c.gateAnswers = 2, answers }
}

var gateScenarios = []scenario{
	{"gates", "open", Pass, withGates(model.GateAnswers{}), "every gate is open", ""},
	{"gates", "shut", Warn, withGates(model.GateAnswers{Shut: []string{"one is shut"}}), "one is shut", "No drain begins"},
	{"gates", "down", Fail, withGates(model.GateAnswers{Shut: []string{"one is shut"}, Unreachable: []string{"two cannot be asked"}}), "two cannot", "--prometheus"},
}
