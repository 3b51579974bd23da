package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"
)

const machineType, armMachineType = "m5.large", "m6g.large"

func (l *Lab) create(ctx context.Context) error {
	// An empty channel has no opinion on versions, and needs no network.
	if err := os.WriteFile(l.path("run", "channel.yaml"), []byte("spec: {}\n"), 0o600); err != nil {
		return err
	}
	if l.options.Create != nil {
		return l.options.Create(l)
	}
	if err := l.createSpec(ctx); err != nil {
		return err
	}
	return l.updateCluster(ctx)
}

// CreateFlags are those without which kops create cluster would need the internet, or real nodes a network plugin.
func (l *Lab) CreateFlags() []string {
	return []string{
		"--channel=file://" + l.path("run", "channel.yaml"), "--image=" + image, "--networking=" + l.options.Networking,
		"--set=spec.assets.fileRepository=" + l.assetsURL,
	}
}

// createSpec puts the cluster and its instance groups in the state store.
func (l *Lab) createSpec(ctx context.Context) error {
	generated, err := l.ownKops(ctx, l.createArgs()...)
	if err != nil {
		return err
	}
	// kops makes a worker group for each zone; ours replace those.
	var documents []string
	for document := range strings.SplitSeq(generated, "\n---\n") {
		if !strings.Contains(document, "\n  role: Node\n") {
			documents = append(documents, document)
		}
	}
	for _, group := range l.instanceGroups() {
		document, err := yaml.Marshal(group)
		if err != nil {
			return err
		}
		documents = append(documents, string(document))
	}
	file := l.path("run", "cluster.yaml")
	if err := os.WriteFile(file, []byte(strings.Join(documents, "\n---\n")), 0o600); err != nil {
		return err
	}
	if _, err := l.ownKops(ctx, "create", "--filename", file); err != nil {
		return err
	}
	err = l.edit(ctx, l.options.Set, "cluster")
	for _, group := range l.options.Workers {
		err = errors.Join(err, l.edit(ctx, group.Set, "instancegroup", group.Name))
	}
	return err
}

func (l *Lab) edit(ctx context.Context, values []string, object ...string) error {
	if len(values) == 0 {
		return nil
	}
	args := append([]string{"edit"}, object...)
	for _, value := range values {
		args = append(args, "--set", value)
	}
	_, err := l.ownKops(ctx, args...)
	return err
}

func (l *Lab) zones() []string {
	return []string{Region + "a", Region + "b", Region + "c"}[:l.options.ControlPlaneNodes]
}

func (l *Lab) createArgs() []string {
	o, zones := l.options, strings.Join(l.zones(), ",")
	// kops refuses an APIServer-role group without DNS. Up to 1.36, this name then means gossip.
	dns := "none"
	if o.APIServerNodes > 0 {
		dns = "private"
	}
	args := append([]string{
		"create", "cluster", "--dry-run", "--output=yaml", "--cloud=aws",
		"--kubernetes-version=" + o.KubernetesVersion,
		"--zones=" + zones, "--control-plane-zones=" + zones,
		"--control-plane-size=" + machineType, "--node-size=" + machineType, "--dns=" + dns, "--api-loadbalancer-type=public",
	}, l.CreateFlags()...)
	if o.Strict {
		args = append(args, "--discovery-store=s3://"+DiscoveryBucket)
	}
	if o.Bastion {
		args = append(args, "--bastion", "--topology=private")
	}
	if o.ClusterAutoscaler {
		args = append(args, "--set=spec.clusterAutoscaler.enabled=true")
	}
	return args
}

// instanceGroups returns the groups that kops create cluster has no flags for.
func (l *Lab) instanceGroups() []map[string]any {
	var groups []map[string]any
	add := func(role string, g WorkerGroup) {
		spec := map[string]any{
			"role": role, "image": image, "machineType": machineType, "subnets": l.zones(),
			"minSize": g.Size, "maxSize": cmp.Or(g.MaxSize, g.Size+2),
		}
		if g.ARM {
			spec["image"], spec["machineType"] = armImage, armMachineType
		}
		// kops labels a Node with its group only if the spec says so.
		spec["nodeLabels"] = map[string]string{"kops.k8s.io/instancegroup": g.Name}
		if g.WarmPool > 0 {
			spec["warmPool"] = map[string]int{"minSize": g.WarmPool, "maxSize": g.WarmPool}
		}
		if g.MaxSurge != "" {
			spec["rollingUpdate"] = map[string]any{"maxSurge": intstr.Parse(g.MaxSurge)}
		}
		groups = append(groups, map[string]any{
			"apiVersion": "kops.k8s.io/v1alpha2",
			"kind":       "InstanceGroup",
			"metadata":   map[string]any{"name": g.Name, "labels": map[string]string{"kops.k8s.io/cluster": ClusterName}},
			"spec":       spec,
		})
	}
	for _, group := range l.options.Workers {
		add("Node", group)
	}
	if size := l.options.APIServerNodes; size > 0 {
		add("APIServer", WorkerGroup{Name: "apiserver", Size: size, MaxSize: size})
	}
	return groups
}

// updateCluster builds the cluster, or in terraform mode renders it. Either way
// its certificate authority exists afterwards.
func (l *Lab) updateCluster(ctx context.Context) error {
	args := []string{"update", "cluster", "--yes", "--create-kube-config=false"}
	if l.options.Terraform {
		args = append(args, "--target=terraform", "--out="+l.TerraformDir)
	}
	_, err := l.ownKops(ctx, args...)
	return err
}

func (l *Lab) applyTerraform(ctx context.Context) error {
	if _, err := l.Terraform(ctx, "init"); err != nil {
		return err
	}
	// Most of the time goes on the provider's fixed waits, so let them overlap.
	_, err := l.Terraform(ctx, "apply", "-auto-approve", "-parallelism=40")
	return err
}

// awaitCluster asks kops last, because each time costs a second of CPU.
func (l *Lab) awaitCluster(ctx context.Context) error {
	if err := l.WaitUntilSettled(ctx); err != nil {
		return err
	}
	return l.waitFor(ctx, "validation", func(ctx context.Context) error {
		_, err := l.ownKops(ctx, "validate", "cluster")
		return err
	})
}

// WaitUntilSettled waits until every running instance but a bastion has its
// Node, the addons are applied, and every scheduled pod runs.
func (l *Lab) WaitUntilSettled(ctx context.Context) error {
	return l.waitFor(ctx, "the cluster to settle", func(context.Context) error {
		api, err := l.fleet.allJoined()
		if err != nil {
			return err
		}
		if pending := l.pendingAddons(api); len(pending) > 0 {
			return fmt.Errorf("addons not applied: %s", strings.Join(pending, ", "))
		}
		members := 0
		for _, pod := range api.allPods() {
			if pod.Spec.NodeName != "" && !isRunning(pod) {
				return fmt.Errorf("pod %s is not running", pod.Name)
			}
			if strings.HasPrefix(pod.Name, "etcd-manager-") {
				members++
			}
		}
		// A real kubelet whose API server was not up yet tries a mirror pod again only after a minute.
		if l.options.Real && members < 2*l.options.ControlPlaneNodes {
			return errors.New("an etcd member has no mirror pod")
		}
		return nil
	})
}

func (l *Lab) ownKops(ctx context.Context, args ...string) (string, error) {
	return l.Run(ctx, l.ownEnv(), "kops", args...)
}
