package rehearse

import (
	"context"
	"errors"
	"sync"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/machines"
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

// takeBaseline first lets pods start that had yet to when the cluster was read.
func (s *stage) takeBaseline(ctx context.Context) error {
	if err := s.settle(ctx); err != nil {
		return err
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
			s.helped.add(pod.Owner())
		}
	}
	return nil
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
