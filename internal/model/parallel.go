package model

import (
	"fmt"
	"strconv"
	"strings"
)

// Parallel is how many workers may be under replacement at once: a number, or a share of all workers.
type Parallel struct {
	amount  int
	percent bool
}

// ParseParallel reads "N" or "P%".
func ParseParallel(text string) (Parallel, error) {
	digits, percent := strings.CutSuffix(text, "%")
	amount, err := strconv.ParseUint(digits, 10, 31)
	if err != nil || amount == 0 || percent && amount > 100 {
		return Parallel{}, fmt.Errorf("%.40q is neither a number of workers, such as 5, nor a share from 1%% to 100%%", text)
	}
	return Parallel{amount: int(amount), percent: percent}, nil
}

// Of is the budget in a cluster with that many workers. A share rounds up, as kops's maxSurge does.
func (p Parallel) Of(workers int) int {
	if p.percent {
		return max(1, (workers*p.amount+99)/100)
	}
	return max(1, p.amount)
}

func (p Parallel) String() string {
	if p.percent {
		return strconv.Itoa(p.amount) + "%"
	}
	return strconv.Itoa(p.amount)
}
