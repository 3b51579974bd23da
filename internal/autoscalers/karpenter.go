package autoscalers

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// setting is a value that we want in a pool's spec, in JSON with sorted keys, as the API returns it. "" means unset.
// None of these fields counts towards drift.
type setting struct {
	kind         state.UndoKind
	field, value string
}

const budgetsField = "disruption.budgets"

func noLaunches(pool model.Pool) setting {
	return setting{state.UndoPoolLimit, pool.LimitField(), `"0"`}
}

func noDisruption(pool model.Pool) []setting {
	if pool.Kind != model.Provisioner {
		return []setting{{state.UndoPoolDisruption, budgetsField, `[{"nodes":"0"}]`}}
	}
	settings := []setting{{state.UndoPoolDisruption, "ttlSecondsAfterEmpty", ""}}
	if enabled, _ := pool.Field("consolidation.enabled"); enabled == "true" {
		settings = append(settings, setting{state.UndoPoolDisruption, "consolidation.enabled", "false"})
	}
	return settings
}

// nodePoolBudget is one of a NodePool's disruption budgets. Its fields are in alphabetical order.
type nodePoolBudget struct {
	Nodes    string   `json:"nodes"`
	Reasons  []string `json:"reasons,omitempty"`
	Schedule string   `json:"schedule,omitempty"`
}

// driftOnly lets a bounded number of nodes drift, and nothing be consolidated. The strictest budget wins, so the user's
// own still apply, except those that could stall the upgrade: a budget of zero, or one on a schedule.
func driftOnly(nodes, originalBudgets string) []setting {
	const drifted = "Drifted"
	budgets := []nodePoolBudget{{Nodes: "0", Reasons: []string{"Empty", "Underutilized"}}, {Nodes: nodes, Reasons: []string{drifted}}}
	var original []nodePoolBudget
	_ = json.Unmarshal([]byte(originalBudgets), &original) // There may have been none.
	for _, own := range original {
		if own.Schedule == "" && strings.Trim(own.Nodes, "0%") != "" && (own.Reasons == nil || slices.Contains(own.Reasons, drifted)) {
			budgets = append(budgets, nodePoolBudget{Nodes: own.Nodes, Reasons: []string{drifted}})
		}
	}
	encoded, _ := json.Marshal(budgets)
	return []setting{{state.UndoPoolDisruption, budgetsField, string(encoded)}}
}

func poolCorrections(kube Kube, pool model.Pool, wanted []setting) []correction {
	var corrections []correction
	for _, want := range wanted {
		current, absent := pool.Field(want.field)
		if current == want.value {
			continue
		}
		corrections = append(corrections, correction{
			object: pool.String(), manager: pool.Manager, what: fmt.Sprintf("Setting %s of %s to %s", want.field, pool, cmp.Or(want.value, "unset")),
			// If the field's parent is absent, undoing means removing the parent.
			undo: state.Undo{Kind: want.kind, PoolKind: string(pool.Kind), Name: pool.Name, Field: cmp.Or(absent, want.field), Original: current},
			apply: func(ctx context.Context) error {
				return kube.SetPoolField(ctx, pool.Kind, pool.Name, want.field, want.value)
			},
		})
	}
	return corrections
}

func topField(field string) string {
	top, _, _ := strings.Cut(field, ".")
	return top
}

// StopDrift closes the budgets that the run has opened, so that no node is replaced with nobody watching.
func (c Control) StopDrift(ctx context.Context) error {
	if !slices.ContainsFunc(c.Session.Run().Undo, func(undo state.Undo) bool { return undo.Kind == state.UndoPoolDisruption }) {
		return nil
	}
	c.Memory.forgetCorrections()
	return c.limitDisruption(ctx)
}

// limitDisruption stops consolidation everywhere, and drift wherever it has not been allowed.
func (c Control) limitDisruption(ctx context.Context) error {
	pools, err := c.Kube.Pools(ctx)
	if err != nil {
		return err
	}
	for _, pool := range pools {
		wanted := noDisruption(pool)
		if nodes := c.Memory.driftBudget(pool.Name); nodes != NoNodes && pool.Kind == model.NodePool {
			wanted = driftOnly(string(nodes), c.originalBudgets(pool))
		}
		if err := c.correct(ctx, poolCorrections(c.Kube, pool, wanted)); err != nil {
			return err
		}
	}
	return nil
}

func (c Control) originalBudgets(pool model.Pool) string {
	records := c.Session.Run().Undo
	if i := slices.IndexFunc(records, sameTarget(state.Undo{Kind: state.UndoPoolDisruption, PoolKind: string(pool.Kind), Name: pool.Name, Field: budgetsField})); i >= 0 {
		return records[i].Original
	}
	return ""
}

// LendBudgets has Karpenter's drains keep to the pace of our own.
func (c Control) LendBudgets(ctx context.Context, budgets []model.LentBudget) error {
	if err := c.recordUndo(state.Undo{Kind: state.UndoLentBudgets}); err != nil {
		return err
	}
	return c.Session.Change(ctx, "Lending a disruption budget to "+model.Count(len(budgets), "workload"), removalTimeout, func(ctx context.Context) error {
		for _, budget := range budgets {
			if err := c.Kube.LendBudget(ctx, budget); err != nil {
				return err
			}
		}
		return nil
	})
}
