package autoscalers

import (
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// scaleDownHold is one record for all nodes, since each node that we annotate also carries the value to put back.
var scaleDownHold = state.Undo{Kind: state.UndoScaleDownHold}

type nodeLister = func(context.Context) ([]model.Node, error)

// HoldScaleDown keeps autoscalers from removing workers, so that they do not drain beside us or take away
// a replacement. Call it again to cover new nodes, but never from two goroutines at once.
func (c Control) HoldScaleDown(ctx context.Context) error {
	err := c.limitDisruption(ctx)
	if err != nil || c.Memory.noClusterAutoscaler {
		return err
	}
	if !slices.Contains(c.Session.Run().Undo, scaleDownHold) {
		found, err := clusterAutoscalers(ctx, c.Kube)
		if err != nil || len(found) == 0 {
			c.Memory.noClusterAutoscaler = err == nil
			return err
		}
		if err := c.recordUndo(scaleDownHold); err != nil {
			return err
		}
	}
	unheld := func(node model.Node) bool { return !node.ServesAPI && !node.ScaleDownDisabled }
	return c.eachNode(ctx, c.WatchedNodes, "Disabling scale-down on ", unheld, c.Kube.HoldScaleDown)
}

func (c Control) eachNode(ctx context.Context, list nodeLister, doing string, selects func(model.Node) bool, edit func(context.Context, string) error) error {
	nodes, err := list(ctx)
	nodes = slices.DeleteFunc(nodes, func(node model.Node) bool { return !selects(node) })
	if err != nil || len(nodes) == 0 {
		return err
	}
	timeout := changeTimeout + time.Duration(len(nodes))*time.Second
	return c.Session.Change(ctx, doing+model.Count(len(nodes), "node"), timeout, func(ctx context.Context) error {
		for _, node := range nodes {
			if err := edit(ctx, node.Name); err != nil {
				return err
			}
		}
		return nil
	})
}
