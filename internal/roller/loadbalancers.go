package roller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/drain"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// balancing is what a group knows of its own load balancers.
type balancing struct {
	// servedByAll has those in which all of its members were healthy at the start, so that a new one should be too.
	servedByAll []string
	hasLooked   bool
	// onTrial is the one new instance that counts although it is not healthy there. It may be only once it has a pod that has
	// yet to move, such as an ingress controller's.
	onTrial *instance
}

// readTargets finds out which of a group's instances its load balancers use.
func (g *group) readTargets(ctx context.Context) error {
	waiting := model.Where(g.running, awaitsRegistration)
	if g.LoadBalancers.Any() && len(waiting)+len(g.stale) > 0 {
		targets, err := g.fleet.Cloud.Targets(ctx, g.LoadBalancers)
		if err != nil {
			return err
		}
		for _, balancer := range g.LoadBalancers.All() {
			g.fleet.targets[balancer] = targets[balancer]
		}
		g.lookAtOldTargets(targets)
	}
	if !slices.Contains(waiting, g.onTrial) {
		g.onTrial = nil
	}
	for _, m := range waiting {
		g.judgeTarget(m)
	}
	return nil
}

func awaitsRegistration(m *instance) bool {
	switch {
	case m.stale:
		return false
	case m.registered:
		return false
	}
	return m.State == model.InService
}

func (g *group) lookAtOldTargets(targets model.Targets) {
	if g.hasLooked {
		return
	}
	old := slices.DeleteFunc(model.Where(g.stale, (*instance).IsMember), (*instance).isHalfDrained)
	if g.hasLooked = true; len(old) == 0 {
		return
	}
	g.servedByAll = model.Where(g.LoadBalancers.All(), func(balancer string) bool {
		return !slices.ContainsFunc(old, func(m *instance) bool { return targets[balancer][m.ID] != model.TargetHealthy })
	})
}

func (g *group) judgeTarget(m *instance) {
	targets, node := g.fleet.targets, m.node()
	if targets.Earliest(m.ID) == model.TargetInitial {
		return
	}
	m.registered = !slices.ContainsFunc(g.servedByAll, func(balancer string) bool { return targets[balancer][m.ID] == model.TargetUnhealthy })
	switch {
	case m.registered:
		if g.onTrial == m {
			g.onTrial = nil
		}
	case g.onTrial != nil:
	case node == nil:
	case hasHadTimeToStart(node):
		g.onTrial = m
	}
}

// isLastTarget reports whether a load balancer would have no healthy target without the instance, and could get another first.
func (m *instance) isLastTarget() bool {
	switch {
	case !m.group.LoadBalancers.Any():
		return false
	// The detach has taken it out of them.
	case m.isDetached():
		return false
	}
	f, targets := m.fleet, model.Targets{}
	for _, balancer := range model.Where(m.group.LoadBalancers.All(), m.group.mayHaveTwoTargetsIn) {
		targets[balancer] = f.targets[balancer]
	}
	return targets.IsLastHealthy(m.ID, func(id string) bool {
		if other := f.instances[id]; other != nil {
			return other.leavesBalancers
		}
		return f.gone[id]
	})
}

// mayHaveTwoTargetsIn is false for a load balancer that has only the one machine of a group that may not surge.
func (g *group) mayHaveTwoTargetsIn(balancer string) bool {
	isSharing := func(other *group) bool { return other != g && slices.Contains(other.LoadBalancers.All(), balancer) }
	return g.Surge > 0 || g.Desired > 1 || slices.ContainsFunc(g.fleet.groups, isSharing)
}

// Reregister undoes a drain's deregistration, or a detach's. It must come before the uncordon, which removes the only sign of the drain.
// A denial does not keep the node from its pods.
func Reregister(ctx context.Context, cloud Cloud, log *zap.Logger, balancers model.LoadBalancers, id string) error {
	err := cloud.Register(ctx, balancers, id)
	if !isLasting(err) {
		return err
	}
	log.Warn(fmt.Sprintf("%s stays out of its load balancers until you register it: %v", id, err))
	return ctx.Err()
}

const (
	// servicesEvery spaces out the reads of Services' load balancers, of which there may be a hundred.
	servicesEvery, findServicesEvery = 5 * time.Second, 10 * time.Minute
	// controllerTime is how long a Service's controller is given to act on a node's label.
	controllerTime = 2 * time.Minute
)

// serviceBalancers are those that controllers keep for Services. They take a node out when it gets the label of a cordon.
type serviceBalancers struct {
	model.LoadBalancers
	targets         model.Targets
	foundAt, readAt time.Time
	unreadable      bool
	// isWanted is set when a drain has found the last read too old.
	isWanted bool
}

// hold reports whether one of them may still have connections to the instance.
func (s *serviceBalancers) hold(m *instance) bool {
	switch {
	case s.unreadable:
		return false
	case m.group.Role != model.Worker:
		return false
	case m.nodeName == "":
		return false
	case !s.Any() && time.Since(s.foundAt) < findServicesEvery:
		return false
	case time.Since(s.readAt) >= servicesEvery:
		s.isWanted = true
		return true
	}
	patience := controllerTime
	switch s.targets.Earliest(m.ID) {
	case 0:
		return false
	case model.TargetDraining:
		patience = drain.DeregisterTimeout
	}
	if age := time.Since(m.drain.admitted); age > patience {
		m.fleet.log.Warn(fmt.Sprintf("%s is still in the load balancer of a Service after %s. Going on.", m, age.Round(time.Second)))
		return false
	}
	return true
}

func (s *serviceBalancers) readRequest(cloud Cloud, log *zap.Logger) request {
	s.isWanted = false
	read := *s
	return request{
		send: func(ctx context.Context) (err error) {
			if time.Since(read.foundAt) >= findServicesEvery {
				if read.LoadBalancers, err = cloud.ServiceLoadBalancers(ctx); err != nil {
					return err
				}
				read.foundAt = time.Now()
			}
			read.targets, err = cloud.Targets(ctx, read.LoadBalancers)
			read.readAt = time.Now()
			return err
		},
		then: func(err error) error {
			switch {
			case err == nil:
				*s = read
			case isLasting(err):
				s.unreadable = true
				log.Warn("Cannot read the Services' load balancers, so the run does not wait for their connections to drain: " + err.Error())
				return nil
			}
			return err
		},
	}
}
