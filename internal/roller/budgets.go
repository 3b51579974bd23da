package roller

import (
	"fmt"

	"k8s.io/apimachinery/pkg/selection"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// budget only saves asking in vain. It is the API server that enforces a PodDisruptionBudget.
type budget struct {
	*model.PDB
	// spent counts our evictions since its status was last seen.
	spent int
}

func (b *budget) room() int {
	if !b.Observed {
		return 0
	}
	return b.Allowed - b.spent
}

func (b *budget) slack() int { return max(1, b.Expected-b.Desired) }

func (b *budget) explain() string {
	return fmt.Sprintf("the PodDisruptionBudget %s allows no disruption", b.Ref)
}

type label struct{ namespace, key, value string }

func (x *index) setBudget(name model.Ref, state *model.PDB) {
	b := x.budgets[name]
	if b != nil && state != nil && b.Selector.String() == state.Selector.String() && b.Selector.Empty() == state.Selector.Empty() {
		b.PDB, b.spent = state, 0
		return
	}
	x.selectors++
	if b != nil {
		delete(x.budgetsBy[b.filedUnder()], b)
		delete(x.budgets, name)
	}
	if state != nil {
		b = &budget{PDB: state}
		key := b.filedUnder()
		if x.budgetsBy[key] == nil {
			x.budgetsBy[key] = map[*budget]bool{}
		}
		x.budgets[name], x.budgetsBy[key][b] = b, true
	}
}

func (b *budget) filedUnder() label {
	requirements, _ := b.Selector.Requirements()
	for _, r := range requirements {
		if r.Operator() == selection.Equals || r.Operator() == selection.DoubleEquals {
			return label{b.Namespace, r.Key(), r.ValuesUnsorted()[0]}
		}
	}
	return label{namespace: b.Namespace}
}

// budgetOf returns a budget that selects the pod, or nil. The API refuses to evict a pod that has several.
func (x *index) budgetOf(p *pod) *budget {
	if p.matched == x.selectors {
		return p.budget
	}
	p.budget, p.matched = nil, x.selectors
	try := func(key label) {
		for b := range x.budgetsBy[key] {
			if b.Selector.Matches(p.Labels) {
				p.budget = b
			}
		}
	}
	try(label{namespace: p.Namespace})
	for key, value := range p.Labels {
		try(label{p.Namespace, key, value})
	}
	return p.budget
}
