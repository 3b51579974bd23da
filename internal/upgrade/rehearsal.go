package upgrade

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/clone"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

// RehearsalReads look up what only a rehearsal needs. None can write.
type RehearsalReads struct {
	Objects      clone.Source
	Render       func(context.Context, model.Version) (inspect.Rendered, error)
	InstanceSize func(context.Context, string) (corev1.ResourceList, error)
}

// Options are those of a new run.
func (r Request) Options() state.Options {
	options := DefaultOptions()
	r.Override(&options)
	return options
}

// RehearsalSubject reads all that a rehearsal of the request needs, and writes nothing. It goes by the cluster as it is, whether
// or not a run is unfinished.
func (s Service) RehearsalSubject(ctx context.Context, request Request, reads RehearsalReads) (subject rehearse.Subject, err error) {
	if s.Cluster.Cloud != "aws" {
		return subject, fault.New(fault.Usage, "%s is on %.40q, and only clusters on AWS are supported", s.Cluster.Name, s.Cluster.Cloud).WithFix("Upgrade it with kops itself.")
	}
	upgrade, err := s.newUpgrade(ctx, request.Options(), request, state.Expected{})
	if err != nil {
		return subject, err
	}
	if err := cmp.Or(upgrade.SetGoals(ctx, &state.Run{StartedAt: time.Now()}), checkChoice(upgrade)); err != nil {
		return subject, err
	}
	s.Log.Info("Reading " + s.Cluster.Name + ". Nothing is written to it, or to AWS.")
	subject = rehearse.Subject{Cluster: upgrade.Cluster, Options: upgrade.Options}
	// This comes first, since it refuses a cluster that is too large.
	if subject.Objects, err = clone.Read(ctx, reads.Objects); err != nil {
		return subject, explainForbidden(err)
	}

	facts := upgrade.Facts(ctx)
	var errView, errSpec, errPublished, errAutoscalers error
	subject.View, errView = facts.View()
	subject.Spec, errSpec = facts.Spec()
	subject.Published, errPublished = facts.Published()
	subject.Autoscalers, errAutoscalers = facts.Autoscalers()
	if err := cmp.Or(errView, errSpec, errPublished, errAutoscalers); err != nil {
		return subject, err
	}
	if subject.From, upgrade.Hops, err = s.rehearsalPath(ctx, request, subject.View); err != nil {
		return subject, err
	}
	for _, hop := range upgrade.Hops {
		rendered, err := reads.Render(ctx, hop.Version)
		if err != nil {
			return subject, explainRender(ctx, hop, err)
		}
		subject.Hops = append(subject.Hops, rehearse.Hop{Hop: hop, Rendered: rendered})
	}
	subject.Allowances = rehearse.Allowances{
		Steps: outline(upgrade, subject.From, &state.Run{}).estimate(upgrade.Options.Parallel), ServerWave: timePerServer, WorkerWave: timePerInstance - kopsPauses,
	}
	return subject, describeMachines(ctx, &subject, upgrade, facts, reads)
}

func explainForbidden(err error) error {
	if !apierrors.IsForbidden(err) {
		return err
	}
	return fault.New(fault.Usage, "%w", err).WithFix("Grant the role in docs/rehearse.md beside the one for plan, or leave out --context and --use-kubeconfig.")
}

// explainRender blocks as plan does, unless the error says nothing about the spec.
func explainRender(ctx context.Context, hop model.Hop, err error) error {
	if ctx.Err() != nil || fault.IsTransient(err) || fault.KindOf(err) == fault.Usage || strings.Contains(err.Error(), "StatusCode: 403") {
		return err
	}
	return fault.New(fault.Blocked, "kops cannot render the cluster at %s: %w", hop.Version, err).WithFix("Fix what kops names. `kops-safe-upgrade plan` may say how.")
}

func (s Service) rehearsalPath(ctx context.Context, request Request, view model.View) (from model.Version, hops []model.Hop, err error) {
	servers := view.Kubelets(model.ControlPlane, model.APIServer)
	if len(servers) == 0 {
		return from, nil, fault.New(fault.Blocked, "no control-plane instance has a Node, so its version is not known").WithFix("`kops-safe-upgrade diagnose` says why.")
	}
	path := route{
		from: servers[0], target: *request.Target, via: request.Via, rollEveryMinor: request.RollEveryMinor,
		oldestWorker: slices.MinFunc(append(view.Kubelets(model.Worker), servers[0]), model.Version.Compare),
		recommended:  func() ([]model.Version, error) { return s.Recommended(ctx) },
	}
	hops, err = path.hops()
	if newest := servers[len(servers)-1]; err == nil && hops[0].Version.Before(newest) {
		err = fault.New(fault.Blocked, "the control plane already has Kubernetes %s, and --to cannot lower it to %s", newest, hops[0].Version).WithFix("Use --to %s or later.", newest)
	}
	return path.from, hops, err
}

func describeMachines(ctx context.Context, subject *rehearse.Subject, upgrade *steps.Upgrade, facts checks.Facts, reads RehearsalReads) (err error) {
	subject.TerminationHooks, subject.Architectures, subject.Sizes = map[string][]string{}, map[string]string{}, map[string]corev1.ResourceList{}
	for _, group := range model.Where(subject.View.Groups, func(g model.GroupView) bool { return g.Exists && g.Role != model.Bastion }) {
		if subject.TerminationHooks[group.Name], err = upgrade.Roller.Cloud.TerminationHooks(ctx, group.Group); err != nil {
			return err
		}
		images, types := []string{group.Template.Image}, []string{group.Template.InstanceType}
		for _, hop := range subject.Hops {
			images, types = append(images, hop.Groups[group.Name].MachineImage), append(types, hop.Groups[group.Name].InstanceType)
		}
		if mixed := subject.Spec.Groups[group.Name].MixedInstancesPolicy; mixed != nil {
			types = append(types, mixed.Instances...)
		}
		for _, instance := range group.Instances {
			node, _ := subject.View.NodeOf(instance)
			types = append(types, node.Labels[corev1.LabelInstanceTypeStable])
		}
		for _, id := range model.Where(images, func(id string) bool { return strings.HasPrefix(id, "ami-") }) {
			image, err := facts.MachineImage(id)
			if err != nil {
				return err
			}
			if image != nil {
				subject.Architectures[id] = image.Architecture
			}
		}
		for _, name := range types {
			if name == "" || subject.Sizes[name] != nil {
				continue
			}
			if subject.Sizes[name], err = reads.InstanceSize(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}
