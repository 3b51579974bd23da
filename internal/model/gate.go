package model

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Gate is a check of the user's that must pass before a drain begins.
type Gate struct {
	// Name holds no secret. Query is set for a PromQL query, and empty for a command.
	Name, Query string
	// Ask says why the gate is closed, or returns "". An error means that it could not be asked.
	Ask func(context.Context) (closed string, err error)
}

// GateAnswerTimeout is how long a gate has to answer.
const GateAnswerTimeout = 2 * time.Minute

// GateAnswers has a sentence for each gate that is not open.
type GateAnswers struct{ Closed, Unreachable []string }

// AskGates asks each gate once, all at the same time.
func AskGates(ctx context.Context, gates []Gate) (answers GateAnswers) {
	ctx, cancel := context.WithTimeout(ctx, GateAnswerTimeout)
	defer cancel()
	closed, errs := make([]string, len(gates)), make([]error, len(gates))
	var asking sync.WaitGroup
	for i, gate := range gates {
		asking.Go(func() {
			closed[i], errs[i] = gate.Ask(ctx)
			if errs[i] != nil && ctx.Err() != nil {
				errs[i] = fmt.Errorf("no answer within %s", GateAnswerTimeout)
			}
		})
	}
	asking.Wait()
	for i, gate := range gates {
		if errs[i] != nil {
			answers.Unreachable = append(answers.Unreachable, fmt.Sprintf("%s cannot be checked: %.300v", gate.Name, errs[i]))
		} else if closed[i] != "" {
			answers.Closed = append(answers.Closed, fmt.Sprintf("%s is closed: %.300s", gate.Name, closed[i]))
		}
	}
	return answers
}
