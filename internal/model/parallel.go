package model

import (
	"fmt"
	"strconv"
	"strings"
)

// Parallel is how many workers may be under replacement at once: a number, a share of all workers, or auto.
// The zero value is auto.
type Parallel struct {
	amount  int
	percent bool
}

// AutoParallel keeps each group to its own rollingUpdate settings, and all of them to a quarter of the workers.
const AutoParallel = "auto"

// ParseParallel reads "auto", "N" or "P%".
func ParseParallel(text string) (Parallel, error) {
	if text == AutoParallel {
		return Parallel{}, nil
	}
	digits, percent := strings.CutSuffix(text, "%")
	amount, err := strconv.ParseUint(digits, 10, 31)
	if err != nil || amount == 0 || percent && amount > 100 {
		return Parallel{}, fmt.Errorf("%.40q is not auto, a number of workers such as 5, or a share from 1%% to 100%%", text)
	}
	return Parallel{amount: int(amount), percent: percent}, nil
}

// IsAuto reports whether the user has left the number to the tool.
func (p Parallel) IsAuto() bool { return p.amount == 0 }

// Of is the most in flight in a cluster with that many workers. A share rounds up, as kops's maxSurge does.
func (p Parallel) Of(workers int) int {
	switch {
	case p.IsAuto():
		return max(1, workers/4)
	case p.percent:
		return max(1, (workers*p.amount+99)/100)
	}
	return p.amount
}

func (p Parallel) String() string {
	switch {
	case p.IsAuto():
		return AutoParallel
	case p.percent:
		return strconv.Itoa(p.amount) + "%"
	}
	return strconv.Itoa(p.amount)
}
