// Package rehearse tries an upgrade on a copy of a cluster, with the real Kubernetes programs and the real engine.
// It is given no client of AWS or of the cluster, and so cannot change either.
package rehearse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/clone"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/controlplane"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/machines"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/programs"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Subject is all that is known of the cluster and of its upgrade.
type Subject struct {
	// Cluster has the goal of each group.
	Cluster model.Cluster
	Options state.Options
	From    model.Version
	Hops    []Hop

	Objects *clone.Cluster
	View    model.View
	Spec    inspect.Spec
	// Published is what the groups boot today.
	Published inspect.Config
	// TerminationHooks is by group, Architectures by machine image, and Sizes by instance type.
	TerminationHooks map[string][]string
	Architectures    map[string]string
	Sizes            map[string]corev1.ResourceList
	Autoscalers      []model.Autoscaler
	Allowances       Allowances
}

// Hop is one stop on the way, with what kops would publish for it.
type Hop struct {
	model.Hop
	inspect.Rendered
}

// Allowances are the times that the copy cannot tell, since its machines boot at once.
type Allowances struct {
	// Steps is for all but the replacement of nodes.
	Steps, ServerWave, WorkerWave time.Duration
}

type rehearsal struct {
	Subject
	log    *zap.Logger
	result *Result
	// fail ends the rehearsal with an error that is no finding.
	fail  context.CancelCauseFunc
	plane *controlplane.Plane
	fleet *machines.Fleet
	// baseline has each workload's ready pods before the first drain, and fewest the lowest since.
	baseline, fewest map[model.Owner]int
	// helped has the workloads that are no longer left to fend for themselves, since the result has spoken of them.
	helped  *owners
	volumes model.Volumes
	// stopped is set once a roll could not be finished.
	stopped bool
}

// Run keeps all its files in dir, which must be private. A problem that it finds is no error.
func Run(ctx context.Context, subject Subject, source programs.Source, dir string, log *zap.Logger) (*Result, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r := &rehearsal{Subject: subject, log: log, fail: fail, fewest: map[model.Owner]int{}, helped: &owners{set: map[model.Owner]bool{}}, result: &Result{
		Cluster: subject.Cluster.Name, From: subject.From, To: subject.Hops[len(subject.Hops)-1].Version,
		Nodes: len(subject.Objects.Nodes), Pods: len(subject.Objects.Pods), Problems: []Problem{}, Workloads: []Workload{}, Waves: []Wave{},
	}}
	r.volumes = model.Volumes{}
	for _, object := range subject.Objects.Volumes {
		volume := kube.DescribeVolume(object)
		r.volumes[volume.Claim] = volume
	}
	if err := r.run(ctx, source, dir); err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	r.conclude()
	return r.result, nil
}

func (r *rehearsal) run(ctx context.Context, source programs.Source, dir string) error {
	servers := r.Cluster.GroupsOf(model.ControlPlane)
	if len(servers) == 0 {
		return errors.New("the cluster has no control-plane group")
	}
	// A program that is missing for the last hop is not left to be found out after the first.
	etcd, sets, err := r.findPrograms(ctx, source)
	if err != nil {
		return err
	}
	if r.plane, err = controlplane.Open(ctx, dir, etcd, r.log, r.fail); err != nil {
		return err
	}
	defer r.plane.Close()
	if err := r.load(ctx, sets[0], r.configOf(r.Hops[0], servers[0])); err != nil {
		return err
	}
	for i, hop := range r.Hops {
		if err := r.start(ctx, hop, sets[i], servers[0]); err != nil {
			return err
		}
		if err := r.drain(ctx, hop); err != nil {
			return err
		}
		r.plane.Stop()
	}
	return nil
}

func (r *rehearsal) findPrograms(ctx context.Context, source programs.Source) (etcd programs.Program, sets []programs.Set, err error) {
	var wanted model.Version
	if clusters := r.Hops[0].Completed.EtcdClusters; len(clusters) > 0 {
		if wanted, err = model.ParseVersion(clusters[0].Version); err != nil {
			return etcd, nil, fmt.Errorf("the version of etcd: %w", err)
		}
	}
	if etcd, err = source.Find(ctx, programs.Etcd, wanted); err != nil {
		return etcd, nil, err
	}
	if etcd.Version != wanted {
		r.result.note(fmt.Sprintf("etcd %s stood in for %s.", etcd.Version, wanted))
	}
	for _, hop := range r.Hops {
		set, notes, err := programs.ForHop(ctx, source, hop.Version)
		if err != nil {
			return etcd, nil, err
		}
		sets = append(sets, set)
		r.result.note(notes...)
	}
	return etcd, sets, nil
}

func (r *rehearsal) load(ctx context.Context, set programs.Set, config controlplane.Config) error {
	r.log.Info(fmt.Sprintf("Copying %s and %s to a control plane on this machine", model.Count(r.result.Nodes, "node"), model.Count(r.result.Pods, "pod")))
	defer r.plane.Stop()
	if err := r.plane.StartForLoading(ctx, set, config); err != nil {
		return err
	}
	api, err := kubernetes.NewForConfig(r.plane.REST())
	if err != nil {
		return err
	}
	refused, err := r.Objects.Load(ctx, api)
	if len(refused) > 0 {
		r.result.note(fmt.Sprintf("%s could not be copied: %s.", model.Count(len(refused), "object"), model.Brief(refused)))
	}
	r.fleet = machines.NewFleet(r.rolledView(), r.TerminationHooks, r.Objects.Nodes, r.Objects.Pods)
	for _, group := range r.rolledView().Groups {
		r.fleet.Publish(group.Name, r.template(group, group.Config.Version, r.Published))
	}
	return err
}

// rolledView has the groups that the engine replaces itself, and whose instances are Nodes.
func (r *rehearsal) rolledView() model.View {
	isRolled := func(g model.GroupView) bool { return g.Exists && !g.Karpenter && g.Role != model.Bastion }
	return model.NewView(model.Where(r.View.Groups, isRolled), r.View.Nodes)
}
