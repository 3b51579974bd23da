package workloads

import (
	"fmt"

	"k8s.io/apimachinery/pkg/selection"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Budget only saves asking in vain. It is the API server that enforces a PodDisruptionBudget.
type Budget struct {
	*model.PDB
	// spent counts our evictions since its status was last seen.
	spent int
}

// Room implements Guard.
func (b *Budget) Room() int {
	if !b.Observed {
		return 0
	}
	return b.Allowed - b.spent
}

// Slack implements Guard.
func (b *Budget) Slack() int { return max(1, b.Expected-b.Desired) }

// Explain implements Guard.
func (b *Budget) Explain() string {
	return fmt.Sprintf("the PodDisruptionBudget %s allows no disruption", b.Ref)
}

type label struct{ namespace, key, value string }

// budgets finds a pod's budget without trying them all.
type budgets struct {
	byName map[model.Ref]*Budget
	// byLabel files each under one label that its pods must have, or else under its namespace alone.
	byLabel map[label]map[*Budget]bool
	// revision counts the changes to what they select, each of which outdates the pods' matches.
	revision int32
}

func newBudgets() budgets {
	return budgets{byName: map[model.Ref]*Budget{}, byLabel: map[label]map[*Budget]bool{}, revision: 1}
}

func (all *budgets) set(name model.Ref, state *model.PDB) {
	b := all.byName[name]
	if b.selectsAs(state) {
		b.PDB, b.spent = state, 0
		return
	}
	all.revision++
	if b != nil {
		delete(all.byLabel[b.filedUnder()], b)
		delete(all.byName, name)
	}
	if state != nil {
		b = &Budget{PDB: state}
		key := b.filedUnder()
		if all.byLabel[key] == nil {
			all.byLabel[key] = map[*Budget]bool{}
		}
		all.byName[name], all.byLabel[key][b] = b, true
	}
}

// selectsAs is false if either is gone.
func (b *Budget) selectsAs(other *model.PDB) bool {
	if b == nil || other == nil {
		return false
	}
	// The selector of everything and that of nothing are spelled the same.
	if b.Selector.Empty() != other.Selector.Empty() {
		return false
	}
	return b.Selector.String() == other.Selector.String()
}

func (b *Budget) filedUnder() label {
	requirements, _ := b.Selector.Requirements()
	for _, r := range requirements {
		switch r.Operator() {
		case selection.Equals, selection.DoubleEquals:
			return label{b.Namespace, r.Key(), r.ValuesUnsorted()[0]}
		}
	}
	return label{namespace: b.Namespace}
}

// BudgetOf returns a budget that selects the pod, or nil. The API refuses to evict a pod that has several.
func (x *Index) BudgetOf(p *Pod) *Budget {
	if p.matched == x.budgets.revision {
		return p.budget
	}
	p.budget, p.matched = nil, x.budgets.revision
	try := func(key label) {
		for b := range x.budgets.byLabel[key] {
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
