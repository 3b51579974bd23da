package publish

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func (p *Publisher) scopeOf(ctx context.Context, phase model.Phase) (model.Scope, error) {
	scope := model.Scope{Phase: phase}
	if phase == model.NodesPhase {
		return p.workersScope(), nil
	}
	if !p.PinsKarpenter() {
		return scope, nil
	}
	if p.Options.PauseAutoscalers == state.PauseNever {
		return scope, fault.New(fault.Blocked, "this update gives Karpenter's nodes a new kube-proxy before the control plane is done, so Karpenter must be paused").
			WithFix("Use --pause-autoscalers auto.")
	}
	// They keep the kubelet that they have.
	view, err := p.Reader.View(ctx, p.Cluster.KubeletGroups())
	if err != nil {
		return scope, err
	}
	versions := view.Kubelets(model.ControlPlane, model.APIServer)
	if len(versions) == 0 {
		return scope, fault.Transient(errors.New("no control-plane instance has a Node"))
	}
	for _, group := range view.Groups {
		if group.Karpenter && group.Config.Raw != nil {
			versions = append(versions, group.Config.Version)
		}
	}
	scope.Only, scope.PinnedTo = slices.Concat(p.groupsOf(phase), p.Cluster.KarpenterGroups()), slices.MinFunc(versions, model.Version.Compare)
	return scope, nil
}

var nodePoolObject = regexp.MustCompile(`(?m)^kind: NodePool$`)

// confirmPinned proves that kops kept the old kubelet and the NodePools.
func (p *Publisher) confirmPinned(ctx context.Context, scope model.Scope) error {
	if scope.PinnedTo.IsZero() {
		return nil
	}
	groups, err := p.Reader.Groups(ctx, p.Cluster.KarpenterGroups())
	if err != nil {
		return err
	}
	for _, group := range groups {
		if missing := group.Unpublished(scope.PinnedTo); missing != "" {
			return fmt.Errorf("kops did not keep Karpenter's groups at %s: %s", scope.PinnedTo, missing)
		}
	}
	_, manifest, err := p.karpenterAddon(ctx)
	if err == nil && len(nodePoolObject.FindAll(manifest, -1)) < len(groups) {
		return fault.New(fault.Failed, "kops left a NodePool out of its Karpenter addon, and the cluster will delete it within a minute").
			WithFix("Run `kops update cluster --yes` at once, with a kubeconfig that reaches the cluster.")
	}
	return err
}

func (p *Publisher) karpenterAddon(ctx context.Context) (model.Addon, []byte, error) {
	addons, err := p.Store.Addons(ctx)
	if err != nil {
		return model.Addon{}, nil, err
	}
	for _, addon := range addons {
		if addon.Name == model.KarpenterAddon {
			if manifest, err := p.Store.AddonManifest(ctx, addon); err != nil || manifest != nil {
				return addon, manifest, err
			}
		}
	}
	return model.Addon{}, nil, fault.New(fault.Blocked, "kops's Karpenter addon has never been published").WithFix("Update the cluster at its current version first.")
}

// staleClasses returns the node classes whose nodes could not boot, because their group's nodeupconfig has moved on.
func (p *Publisher) staleClasses(ctx context.Context, groups []model.GroupView) ([]model.NodeClass, error) {
	classes, err := p.NodeClasses(ctx)
	return slices.DeleteFunc(classes, func(class model.NodeClass) bool {
		return !slices.ContainsFunc(groups, func(g model.GroupView) bool { return g.Name == class.Group && g.Config.Hash() != class.ConfigHash })
	}), err
}

// StaleClasses names those classes, or returns "".
func (p *Publisher) StaleClasses(ctx context.Context, groups []model.GroupView) (string, error) {
	stale, err := p.staleClasses(ctx, groups)
	return describeClasses(stale), err
}

func describeClasses(classes []model.NodeClass) string {
	var lines []string
	for _, class := range classes {
		lines = append(lines, fmt.Sprintf("EC2NodeClass %s has the old user data of %s", class.Name, class.Group))
	}
	return model.Brief(lines)
}

// AwaitNodeClasses waits for kops's addon to update the classes that it generates, and stops for the user to update the rest.
func (p *Publisher) AwaitNodeClasses(ctx context.Context, s *orchestrator.Session) error {
	return s.Wait(ctx, "Karpenter's node classes", p.Options.ValidationTimeout.Duration, func(ctx context.Context) (string, error) {
		groups, err := p.Reader.Groups(ctx, p.Cluster.GroupsOf(model.Worker))
		if err != nil {
			return "", err
		}
		stale, err := p.staleClasses(ctx, groups)
		if err != nil || slices.ContainsFunc(stale, func(class model.NodeClass) bool { return class.ByKops }) {
			return describeClasses(stale), err
		}
		if len(stale) == 0 {
			return "", nil
		}
		return "", fault.New(fault.Waiting, "Karpenter's new nodes could not boot: %s", describeClasses(stale)).WithFix("%s", p.howToUpdate(stale, groups))
	})
}

func (p *Publisher) howToUpdate(stale []model.NodeClass, groups []model.GroupView) string {
	var edits []string
	for _, class := range stale {
		group := groups[slices.IndexFunc(groups, func(g model.GroupView) bool { return g.Name == class.Group })]
		source := "the user data of the launch template " + group.ASG
		if group.Template.Revision == "" {
			source = "the contents of " + strings.TrimSuffix(p.Cluster.ConfigBase, "/") + "/" + group.Key("nodeupscript.sh")
		}
		edits = append(edits, fmt.Sprintf("spec.userData of EC2NodeClass %s to %s (its NodeupConfigHash is %s)", class.Name, source, group.Config.Hash()))
	}
	return "Set " + strings.Join(edits, "; and ") + ". If it is deployed from git, change it there."
}
