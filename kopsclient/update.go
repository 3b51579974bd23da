package kopsclient

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// SetVersion edits the cluster's spec.
func (c *Client) SetVersion(ctx context.Context, version model.Version) error {
	err := c.write(ctx, c.on("edit", "cluster", "--set=spec.kubernetesVersion="+version.String())...)
	// It takes seconds, unless it is waiting for AWS.
	if errors.Is(err, context.DeadlineExceeded) {
		return fault.Transient(fmt.Errorf("kops edit: %w", err))
	}
	return err
}

// updateArgs turns kops's own skew guard off. That guard fails open, leaves kube-proxy out, and makes the result
// depend on a kubeconfig; the order of our steps does its job.
func (c *Client) updateArgs(more ...string) []string {
	return c.guardedUpdateArgs(append([]string{"--ignore-kubelet-version-skew"}, more...)...)
}

func (c *Client) guardedUpdateArgs(more ...string) []string {
	args := c.on("update", "cluster", "--create-kube-config=false")
	for _, override := range c.config.LifecycleOverrides {
		args = append(args, "--lifecycle-overrides="+override)
	}
	return append(args, more...)
}

// inScope hands run a client and the arguments of an update that covers just the scope.
func (c *Client) inScope(scope model.Scope, run func(*Client, []string) error) error {
	var only []string
	for _, group := range scope.Only {
		only = append(only, "--instance-group="+group.Name)
	}
	switch {
	case scope.Phase == model.NodesPhase:
		return run(c, c.updateArgs(only...))
	case scope.Only == nil:
		// Without bastion in the filter, kops would open SSH on the control plane to everyone in sshAccess.
		return run(c, c.updateArgs("--instance-group-roles=control-plane,apiserver,bastion"))
	}
	args := c.guardedUpdateArgs(only...)
	return c.pinnedTo(scope.PinnedTo, func(pinned *Client) error { return run(pinned, args) })
}

// DryRun lists what Update would change.
func (c *Client) DryRun(ctx context.Context, scope model.Scope) (changes model.Changes, err error) {
	err = c.inScope(scope, func(c *Client, args []string) error {
		changes, err = c.dryRun(ctx, args)
		return err
	})
	return changes, err
}

func (c *Client) dryRun(ctx context.Context, args []string) (model.Changes, error) {
	stdout, err := c.read(ctx, args...)
	if err != nil {
		return nil, err
	}
	kops, err := c.writer(ctx)
	if err != nil {
		return nil, err
	}
	return parseDryRun(string(stdout), kops)
}

func (c *Client) writer(ctx context.Context) (writer, error) {
	spec, err := c.spec(ctx)
	kops := writer{release: c.version, onDemand: map[string]bool{}}
	for name, group := range spec.Groups {
		for _, role := range []model.Role{model.Worker, model.ControlPlane, model.APIServer} {
			kops.onDemand[model.NewGroup(c.config.Cluster, name, role).ASG] = group.MaxPrice == nil || group.MixedInstancesPolicy != nil
		}
	}
	return kops, err
}

// Update makes AWS and S3 match the spec, for the groups in scope.
func (c *Client) Update(ctx context.Context, scope model.Scope) error {
	return c.inScope(scope, func(c *Client, args []string) error {
		return c.write(ctx, append(args, "--yes")...)
	})
}

// Prune makes the deletions that an update defers. It is never filtered: that would cut the workers off.
func (c *Client) Prune(ctx context.Context) error {
	return c.write(ctx, c.updateArgs("--yes", "--prune")...)
}

// Render writes the whole cluster as terraform into dir. It takes no phase, because kops leaves a filtered group
// out of the files, and an apply would then destroy it.
func (c *Client) Render(ctx context.Context, dir string) error {
	if err := CheckRenderIsLocal(); err != nil {
		return err
	}
	_, err := c.read(ctx, c.updateArgs("--target=terraform", "--out="+dir)...)
	return err
}

// CheckRenderIsLocal refuses the feature flag under which rendering publishes to S3 at once.
func CheckRenderIsLocal() error {
	managed := true
	for flag := range strings.SplitSeq(os.Getenv("KOPS_FEATURE_FLAGS"), ",") {
		flag = strings.TrimSpace(flag)
		if strings.TrimLeft(flag, "+-") == "TerraformManagedFiles" {
			managed = flag[0] != '-'
		}
	}
	if managed {
		return nil
	}
	return fault.New(fault.Usage, "with KOPS_FEATURE_FLAGS=-TerraformManagedFiles, rendering publishes the workers' configuration at once, so it cannot be held back").
		WithFix("Remove that flag, render and apply once at the current version, and then upgrade.")
}
