package roller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	// servicesEvery spaces out the reads of Services' load balancers, of which there may be a hundred.
	servicesEvery, findServicesEvery = 5 * time.Second, 10 * time.Minute
	// controllerTime is how long a Service's controller is given to act on a node's label.
	controllerTime = 2 * time.Minute
)

// leavesLoadBalancers is false for the only API server, which must answer until its drain is over.
func (r *roll) leavesLoadBalancers(g *group) bool {
	return g.LoadBalancers.Any() && (!g.Role.ServesAPI() || len(r.index.servers) > 1)
}

// readTargets finds out which of a group's new instances its load balancers have begun to use.
func (r *roll) readTargets(ctx context.Context, g *group) (err error) {
	waiting := model.Where(g.running, func(m *instance) bool { return !m.stale && !m.registered && m.State == model.InService })
	var targets model.Targets
	if len(waiting) > 0 && g.LoadBalancers.Any() {
		if targets, err = r.Cloud.Targets(ctx, g.LoadBalancers); err != nil {
			return err
		}
	}
	for _, m := range waiting {
		m.registered = targets[m.ID] != model.TargetInitial
	}
	return nil
}

func (r *roll) deregisterRequest(g *group, instances []*instance) request {
	var draining []string
	return request{
		send: func(ctx context.Context) (err error) {
			draining, err = r.Cloud.Deregister(ctx, g.LoadBalancers, idsOf(instances))
			return err
		},
		then: func(err error) error {
			if err != nil {
				return r.failDrains(err, instances...)
			}
			for _, m := range instances {
				// One time for all, so that they keep sharing a call. It comes later the longer the wait has been.
				every := min(retryAfter, time.Since(m.drain.since).Truncate(tick)/2+tick)
				m.drain.askAt = time.Now().Truncate(every).Add(every)
				if !slices.Contains(draining, m.ID) {
					m.drain.enter(evicting)
				}
			}
			return nil
		},
	}
}

// serviceBalancers are those that controllers keep for Services. They take a node out when it gets the label of a cordon.
type serviceBalancers struct {
	model.LoadBalancers
	targets         model.Targets
	foundAt, readAt time.Time
	unreadable      bool
}

func (d *decision) serviceConnectionsLeft(m *instance) string {
	s, age := &d.services, time.Since(m.drain.began)
	knownNone := !s.Any() && time.Since(s.foundAt) < findServicesEvery
	if m.group.Role != model.Worker || m.node == "" || s.unreadable || knownNone {
		return ""
	}
	if time.Since(s.readAt) >= servicesEvery {
		d.readServices = true
	} else if state := s.targets[m.ID]; state == 0 {
		return ""
	} else if age > deregisterTimeout || state != model.TargetDraining && age > controllerTime {
		d.log.Warn(fmt.Sprintf("%s is still in the load balancer of a Service after %s. Going on.", m, age.Round(time.Second)))
		return ""
	}
	return fmt.Sprintf("%s is still leaving the load balancer of a Service", m)
}

func (r *roll) readServicesRequest() request {
	s := r.services
	return request{
		send: func(ctx context.Context) (err error) {
			if time.Since(s.foundAt) >= findServicesEvery {
				if s.LoadBalancers, err = r.Cloud.ServiceLoadBalancers(ctx); err != nil {
					return err
				}
				s.foundAt = time.Now()
			}
			s.targets, err = r.Cloud.Targets(ctx, s.LoadBalancers)
			s.readAt = time.Now()
			return err
		},
		then: func(err error) error {
			switch {
			case err == nil:
				r.services = s
			case !fault.IsTransient(err):
				r.services.unreadable = true
				r.log.Warn("Cannot read the Services' load balancers, so the run does not wait for their connections to drain: " + err.Error())
				return nil
			}
			return err
		},
	}
}
