package rehearse

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// engine is the real one, with the copy for its cluster and the fleet for its AWS.
func (s *stage) engine() *roller.Engine {
	cluster := s.Cluster
	cluster.Groups = nil
	for _, group := range s.rolledView().Groups {
		// The engine would wait a minute for each member of any other etcd cluster.
		group.Etcd = model.Where(group.Etcd, func(etcd string) bool { return etcd == "main" || etcd == "events" })
		cluster.Groups = append(cluster.Groups, group.Group)
	}
	reader := snapshot.Reader{Store: s.fleet, Cloud: s.fleet, Nodes: s.kube.Nodes}
	engine := &roller.Engine{
		Cloud: s.fleet, Kube: s.run, Reader: reader, Quorum: quorum.NewGate(cluster, oneEtcd{s.kube.Client}, reader.View), Run: s.run,
		Cluster: cluster, Version: s.hop.Version, Options: withoutWaits(s.Options),
		Sizes: s.fleet, Operator: roller.Operator{Excuses: s.helped.has},
		// Nothing in the copy can be lost, and only a pod that is evicted gets the scheduler's own verdict.
		Consent: eviction.Consent{Skipped: []string{eviction.BudgetsCheck, eviction.BarePodsCheck, eviction.LocalDataCheck, placement.Check}, EndsJobs: true},
	}
	for _, pod := range s.pods.All() {
		if pod.Critical && !pod.Ready && slices.Contains(s.Options.SkipChecks, checks.ClusterValidates) {
			engine.Waived = append(engine.Waived, pod.Owner().String())
		}
	}
	return engine
}

// withoutWaits keeps all that decides the order of a roll. Its pauses go into the estimate instead.
func withoutWaits(options state.Options) state.Options {
	options.Soak, options.NodeInterval, options.ControlPlaneInterval = state.Duration{}, state.Duration{}, state.Duration{}
	options.Bake = state.Duration{}
	// A Job never ends in the copy, but its node still goes last.
	options.JobTimeout.Duration = min(options.JobTimeout.Duration, time.Millisecond)
	// It is the referee that finds a wait in vain. A slow machine must not look like one.
	options.DrainTimeout.Duration, options.ValidationTimeout.Duration = time.Hour, time.Hour
	// kops's own roll needs AWS.
	options.Parallel = cmp.Or(options.Parallel, "1")
	return options
}

// oneEtcd stands for every member. It needs no probe: if the copy's etcd stops, the rehearsal ends.
type oneEtcd struct{ *kube.Client }

func (oneEtcd) CheckEtcd(context.Context) error                     { return nil }
func (oneEtcd) CheckEtcdOn(context.Context, string, []string) error { return nil }
