package checks

import "github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"

func withGates(answers model.GateAnswers) func(*cluster) {
	return func(c *cluster) { c.options.GateCommands, c.gateAnswers = 2, answers }
}

var gateScenarios = []scenario{
	{"gates", "open", Pass, withGates(model.GateAnswers{}), "every gate is open", ""},
	{"gates", "closed", Warn, withGates(model.GateAnswers{Closed: []string{"one is closed"}}), "one is closed", "No drain begins"},
	{"gates", "down", Fail, withGates(model.GateAnswers{Closed: []string{"one is closed"}, Unreachable: []string{"two cannot be checked"}}), "two cannot", "--prometheus"},
}
