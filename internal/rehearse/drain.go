package rehearse

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/quorum"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/machines"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// stage is the copy during one hop.
type stage struct {
	*rehearsal
	hop      Hop
	api      kubernetes.Interface
	kube     kube.Watched
	pods     *machines.Pods
	kubelets *machines.Kubelets
	run      *run
	// tried has the nodes that were launched for a pod, by that pod, the group and the zone.
	tried map[[3]string]bool
}

// drain has the engine replace the hop's nodes in the copy.
func (r *rehearsal) drain(ctx context.Context, hop Hop) error {
	if r.stopped {
		r.result.note("The drains for " + hop.Version.String() + " were not tried, since those of an earlier hop did not finish.")
		return nil
	}
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s, err := r.newStage(ctx, hop)
	if err != nil {
		return err
	}
	background.Go(func() {
		if err := s.kubelets.Run(ctx); ctx.Err() == nil {
			r.fail(err)
		}
	})
	if r.baseline == nil {
		if err := s.takeBaseline(ctx); err != nil {
			return err
		}
	}

	engine := s.engine()
	err = s.roll(ctx, model.Role.ServesAPI, func(ctx context.Context) error { return engine.RollControlPlane(ctx, model.View.Outdated) })
	if err == nil && hop.RollsWorkers && !r.stopped {
		err = s.roll(ctx, func(role model.Role) bool { return role == model.Worker }, func(ctx context.Context) error {
			view, err := engine.View(ctx)
			if err != nil {
				return err
			}
			// Nothing here would replace Karpenter's nodes.
			return engine.RollNodes(ctx, model.NewView(view.Groups, model.Where(view.Nodes, func(n model.Node) bool { return !n.Karpenter })))
		})
	}
	for owner, count := range s.pods.Counts() {
		if earlier, known := r.fewest[owner]; count.Lost != nil && (!known || count.Fewest < earlier) {
			r.fewest[owner] = count.Fewest
		}
	}
	return err
}

func (r *rehearsal) newStage(ctx context.Context, hop Hop) (s *stage, err error) {
	s = &stage{rehearsal: r, hop: hop, tried: map[[3]string]bool{}}
	config := r.plane.REST()
	if s.api, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	s.kube = kube.New(r.Cluster.Name, func(context.Context) (*rest.Config, error) { return rest.CopyConfig(config), nil }).Watch(ctx)
	if s.pods, err = machines.WatchPods(ctx, s.api, r.fail); err != nil {
		return nil, err
	}
	if s.kubelets, err = machines.NewKubelets(ctx, s.api, s.pods); err != nil {
		return nil, err
	}
	r.fleet.Connect(s.kubelets)
	s.run = newRun(r.log, s.pods, s.kubelets, s.kube)
	return s, nil
}

// takeBaseline first lets the controllers finish what the cluster was doing when it was read.
func (s *stage) takeBaseline(ctx context.Context) error {
	const settled, longest = 3 * time.Second, 2 * time.Minute
	for began := time.Now(); s.pods.QuietFor() < settled && time.Since(began) < longest; {
		if err := sleep(ctx, look); err != nil {
			return err
		}
	}
	s.pods.ForgetLosses()
	s.baseline = map[model.Owner]int{}
	for owner, count := range s.pods.Counts() {
		s.baseline[owner] = count.Ready
	}
	// A rollout that is stuck in its surge has more than it is owed.
	for owner, replicas := range s.Objects.Replicas() {
		s.baseline[owner] = min(s.baseline[owner], replicas)
	}
	for _, pod := range s.pods.On("") {
		// It does not fit on every old node either.
		if pod.Pinned() {
			s.helped[pod.Owner()] = true
		}
	}
	return nil
}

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
		Kind: state.KindUpgrade, Cluster: cluster, Version: s.hop.Version, Options: withoutWaits(s.Options),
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
	// A Job never ends in the copy, but its node still goes last.
	options.JobTimeout.Duration = min(options.JobTimeout.Duration, time.Millisecond)
	// It is the referee that finds a wait in vain. A slow machine must not look like one.
	options.DrainTimeout.Duration, options.ValidationTimeout.Duration = time.Hour, time.Hour
	options.SkipChecks = []string{budgetsCheck}
	// kops's own roll needs AWS.
	options.Parallel = cmp.Or(options.Parallel, "1")
	return options
}

// oneEtcd answers for every member with the copy's only one.
type oneEtcd struct{ *kube.Client }

func (e oneEtcd) CheckEtcdOn(ctx context.Context, _ string, _ []string) error {
	return e.CheckEtcd(ctx)
}

// roll publishes the hop's configuration for some roles, and runs the engine under the referee.
func (s *stage) roll(ctx context.Context, isFor func(model.Role) bool, replace func(context.Context) error) error {
	ofServers := isFor(model.ControlPlane)
	for _, group := range s.rolledView().Groups {
		if isFor(group.Role) && s.hop.Replaces(group.Group) {
			s.fleet.Publish(group.Name, s.template(group, s.hop.Version, s.hop.Config))
		}
	}
	s.log.Info("Draining the copy's " + map[bool]string{true: "control-plane nodes", false: "workers"}[ofServers])
	rolling, stop := context.WithCancel(ctx)
	defer stop()
	var errEngine error
	finished := make(chan struct{})
	s.pods.Touch()
	go func() {
		defer close(finished)
		errEngine = replace(rolling)
	}()
	err := s.referee(ctx, finished)
	stop()
	<-finished
	for _, wave := range s.run.takeWaves() {
		wave.Hop, wave.ControlPlane = s.hop.Version, ofServers
		s.result.Waves = append(s.result.Waves, wave)
	}
	// The engine gives a kind to each error that is its verdict on the cluster.
	if _, isVerdict := errors.AsType[*fault.Error](errEngine); err == nil && isVerdict {
		s.stop(errEngine.Error(), fault.FixOf(errEngine))
	}
	if err != nil || s.stopped {
		return err
	}
	return errEngine
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err()
}
