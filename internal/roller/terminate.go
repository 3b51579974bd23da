package roller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// terminate is the only function that ends a machine. If etcd cannot spare it at this very moment, it says why.
// The caller has journalled the change.
func (e *Engine) terminate(ctx context.Context, group model.Group, id string, inGroup bool) (blocked string, err error) {
	return e.Quorum.Guard(ctx, group, id, func() error {
		if inGroup {
			return e.Cloud.TerminateInGroup(ctx, id)
		}
		return e.Cloud.Terminate(ctx, id)
	})
}

// mayTerminate comes before the journal's write, and only keeps a wait out of it. The look that counts is terminate's own.
func (e *Engine) mayTerminate(ctx context.Context, group model.Group) (blocked string, err error) {
	blocked, err = e.Quorum.Check(ctx, group)
	if err != nil || blocked != "" || !group.MayHoldEtcd() {
		return blocked, err
	}
	return "", e.Run.RecordEtcdBackups(ctx)
}

// confirmRequest has the API server agree that nothing is left on an instance, since the snapshot may lag.
func (r *roll) confirmRequest(m *instance) request {
	node, drain, group := r.nodeOf(m), m.drain, m.group.Group
	var left []model.Pod
	var waitsFor string
	return request{
		send: func(ctx context.Context) (err error) {
			switch {
			case group.Role == model.Bastion:
			case node != nil:
				left, err = r.Kube.PodsOn(ctx, node.Name)
			default:
				waitsFor, err = r.confirmUnjoined(ctx, m.ID)
			}
			if err == nil && waitsFor == "" {
				waitsFor, err = r.mayTerminate(ctx, group)
			}
			return err
		},
		then: func(err error) error {
			if err != nil {
				return r.failDrains(err, m)
			}
			drain.askAt, drain.waitsFor = time.Now().Add(retryAfter), waitsFor
			i := slices.IndexFunc(left, func(p model.Pod) bool { return drain.mustLeave(&p, node) })
			switch {
			case i >= 0 && r.index.pods[left[i].UID] != nil:
				drain.enter(evicting)
			case i >= 0:
				drain.waitsFor = fmt.Sprintf("it still runs %s", left[i])
			case waitsFor == "" && r.exceededBudget(left) != nil:
				drain.waitsFor = r.exceededBudget(left).explain()
			case waitsFor == "":
				drain.enter(emptied)
			}
			return nil
		},
	}
}

// exceededBudget returns a budget that cannot spare the pods that would end with their node. No API server refuses that.
func (r *roll) exceededBudget(left []model.Pod) *budget {
	ending := map[*budget]int{}
	for _, state := range left {
		if p := r.index.pods[state.UID]; p != nil && p.Ready && !p.Pinned() && !p.Terminating() {
			ending[r.index.budgetOf(p)]++
		}
	}
	for b, pods := range ending {
		if b != nil && b.Allowed < pods {
			return b
		}
	}
	return nil
}

func (r *roll) confirmUnjoined(ctx context.Context, id string) (string, error) {
	nodes, err := r.Reader.Nodes(ctx)
	if slices.ContainsFunc(nodes, func(node model.Node) bool { return node.InstanceID == id }) {
		return "it has just joined", nil
	}
	return "", err
}

func (r *roll) terminateRequest(m *instance) request {
	g := m.group
	// The control plane's machines end at once, as under kops: a lifecycle hook would keep an etcd volume from its next one.
	inGroup := g.InPlace && g.Role == model.Worker && !g.Karpenter && m.IsMember() && !m.detached
	var blocked string
	return request{
		send: func(ctx context.Context) (err error) {
			blocked, err = r.terminate(ctx, g.Group, m.ID, inGroup)
			return err
		},
		then: func(err error) error {
			switch {
			case err != nil:
				r.readAgain(g)
				return r.failDrains(err, m)
			case blocked != "" && m.drain != nil:
				m.drain.enter(confirming)
			case blocked == "":
				r.noteGone(m)
				r.terminatedAt = time.Now()
				g.sort()
				// Its size says nothing of what Karpenter has launched meanwhile.
				if g.Karpenter {
					r.readAgain(g)
				}
			}
			return nil
		},
	}
}
