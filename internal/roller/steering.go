package roller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

// steering keeps pods off the new nodes while failed successors are sent back.
type steering struct {
	*fleet
	// set has the taint that we last gave each node, which the snapshot may not show yet, and setAt when we last gave any.
	set   map[string]corev1.TaintEffect
	setAt time.Time
	// wanted has the nodes that are to be closed.
	wanted map[string]bool
	// hasOpened is set once the nodes that an earlier process closed have been looked for, and hasSwept once all its taints have.
	hasOpened   bool
	hasSwept    bool
	restartedAt map[string]time.Time
	// refused has the UIDs of the pods whose last eviction was.
	refused map[string]bool
	retries map[model.Owner]int
}

func newSteering(f *fleet) *steering {
	return &steering{
		fleet: f, set: map[string]corev1.TaintEffect{}, restartedAt: map[string]time.Time{}, refused: map[string]bool{}, retries: map[model.Owner]int{},
	}
}

func (s *steering) isOn() bool { return len(s.wanted)+len(s.set) > 0 }

// closes reports whether a node must be closed to send a rescue's strays back.
func (s *steering) closes(node *model.Node, rescue *rescue) bool {
	return slices.ContainsFunc(rescue.strays, func(p *workloads.Pod) bool {
		if p.Node == node.Name {
			return true
		}
		return rescue.distrusts(s.fleet, node) && placement.Accepts(node, p.Pod, s.index.Volumes)
	})
}

// adopt takes over the taints of an earlier process, which update then removes. A node that is closed opens at once, and one
// that pods only avoid stays so until the roll goes on.
func (s *steering) adopt(goesOn bool) {
	if s.hasSwept || s.hasOpened && !goesOn {
		return
	}
	for name, node := range s.index.Nodes {
		if node.Repels == corev1.TaintEffectNoSchedule || goesOn && node.Repels != "" {
			s.set[name] = node.Repels
		}
	}
	s.hasOpened, s.hasSwept = true, goesOn
}

func (s *steering) update(now *round, rescues []*rescue, goesOn bool) {
	s.adopt(goesOn || len(rescues) > 0)
	if len(rescues) == 0 && !s.isOn() {
		return
	}
	s.wanted = map[string]bool{}
	var closing, opening []request
	for name, node := range s.index.Nodes {
		if !slices.ContainsFunc(rescues, func(rescue *rescue) bool { return s.closes(node, rescue) }) {
			continue
		}
		s.wanted[name] = true
		if s.set[name] != corev1.TaintEffectNoSchedule {
			closing = append(closing, s.repel(name, corev1.TaintEffectNoSchedule))
		}
	}
	for name := range s.set {
		if !s.wanted[name] {
			opening = append(opening, s.repel(name, ""))
		}
	}
	if len(closing) > 0 {
		now.repairs = append(now.repairs, repair{"Closing " + model.Count(len(closing), "node") + " to new pods for a moment", closing})
	}
	if len(opening) > 0 {
		now.repairs = append(now.repairs, repair{"Opening " + model.Count(len(opening), "node") + " to pods again", opening})
	}
}

func (s *steering) repel(node string, effect corev1.TaintEffect) request {
	return s.request(node, effect, func(ctx context.Context) error { return s.Kube.Repel(ctx, node, effect) })
}

// request notes the taint that send leaves. One that is refused for good is not asked for again.
func (s *steering) request(node string, effect corev1.TaintEffect, send func(context.Context) error) request {
	return request{send, func(err error) error {
		switch {
		case fault.IsTransient(err):
			// It may have landed, so it is asked for again if it is still wanted, and otherwise removed.
			s.set[node] = corev1.TaintEffectPreferNoSchedule
		case effect == "":
			delete(s.set, node)
		default:
			s.set[node] = effect
		}
		s.setAt = time.Now()
		return err
	}}
}

// hasTakenEffect gives the scheduler a moment to hear of the taints.
func (s *steering) hasTakenEffect(rescue *rescue) bool {
	for name, node := range s.index.Nodes {
		if s.closes(node, rescue) && s.set[name] != corev1.TaintEffectNoSchedule {
			return false
		}
	}
	return time.Since(s.setAt) >= tick
}

// retry gives a pod that fails on an old node a new one. Such a pod is left by an earlier run, whose new nodes were bad,
// and the workload's other replicas cannot move until it works.
func (s *steering) retry(now *round, w *workloads.Workload) {
	isInherited := func(loss *workloads.Loss) bool { return loss.Inherited }
	switch {
	case s.ofServers:
		return
	case !s.isDraining():
		return
	case s.retries[w.Owner] >= maxSteerings:
		return
	case !slices.ContainsFunc(w.Losses(), isInherited):
		return
	}
	failed := model.Where(w.Successors(), s.mayRetry)
	if len(failed) > 0 {
		s.retries[w.Owner]++
		s.restart(now, failed)
	}
}

func (s *steering) mayRetry(p *workloads.Pod) bool {
	switch node := s.index.Nodes[p.Node]; {
	case !s.isOld(node):
		return false
	// The drain evicts it.
	case node.Draining:
		return false
	case !p.IsFailing():
		return false
	}
	return s.restartedAt[p.UID].IsZero()
}

func (s *steering) restart(now *round, pods []*workloads.Pod) {
	const askEvery = 5 * time.Second
	for _, p := range pods {
		if time.Since(s.restartedAt[p.UID]) < askEvery {
			continue
		}
		s.restartedAt[p.UID] = time.Now()
		now.repairs = append(now.repairs, repair{fmt.Sprintf("Evicting %s, which fails on %s", p, p.Node), []request{{
			send: func(ctx context.Context) error { return s.Kube.RestartUnreadyPod(ctx, p.Namespace, p.Name, p.UID) },
			then: func(err error) error {
				if !errors.Is(err, model.ErrEvictionRefused) {
					delete(s.refused, p.UID)
					return err
				}
				if !s.refused[p.UID] {
					s.log.Warn(err.Error())
				}
				s.refused[p.UID] = true
				return nil
			},
		}}})
	}
}
