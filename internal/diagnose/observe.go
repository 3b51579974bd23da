package diagnose

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	// A dead load balancer does not refuse connections; it is silent.
	listTimeout = 20 * time.Second
	// detailTimeout bounds the reading of one log, console or list of events.
	detailTimeout  = 5 * time.Second
	configLifetime = 30 * time.Second
	kubeProxy      = "kube-proxy"
)

type cachedConfig struct {
	model.NodeConfig
	read time.Time
}

// observation is what one look has seen.
type observation struct {
	*Doctor
	now time.Time

	groups []model.GroupView
	// apiErr is why nodes and pods are empty.
	apiErr error
	nodes  []model.Node
	node   map[string]model.Node
	// pods has those that are not Ready, are on a cordoned node, or tell a node's versions.
	pods []model.Pod
	// runsOn has the architectures on which each image is in a Ready pod.
	runsOn map[imageOn]bool
}

func (o *observation) readGroups(ctx context.Context) error {
	if o.kops == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	scaling, err := o.kops.Fleet.ScalingGroups(ctx, o.kops.Cluster.KubeletGroups())
	if err != nil {
		return err
	}
	var views []model.GroupView
	for _, group := range o.kops.Cluster.KubeletGroups() {
		if asg, exists := scaling[group.Name]; exists {
			views = append(views, model.GroupView{Group: group, Exists: true, ScalingGroup: asg, Config: o.configs[group.Name].NodeConfig})
		}
	}
	configs := make([]cachedConfig, len(views))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(8)
	for i, view := range views {
		configs[i] = o.configs[view.Name]
		// A group in which nothing is booting needs no read of S3 at every look.
		if !view.Bootable() || time.Since(configs[i].read) > configLifetime || len(o.unjoined(view)) > 0 {
			reads.Go(func() (err error) {
				configs[i].read = time.Now()
				configs[i].NodeConfig, err = o.kops.Store.NodeConfig(ctx, view.Group)
				return err
			})
		}
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	o.groups, o.configs = views, map[string]cachedConfig{}
	for i, config := range configs {
		o.groups[i].Config, o.configs[views[i].Name] = config.NodeConfig, config
	}
	return nil
}

// unjoined returns the instances that should have a Node and, as far as we know, have none.
func (o *observation) unjoined(group model.GroupView) []model.Instance {
	return model.Where(group.Instances, func(instance model.Instance) bool { return instance.IsMember() && !o.joined[instance.ID] })
}

func (o *observation) readCluster(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	nodes, err := o.objects.Nodes(limited)
	if err != nil {
		if limited.Err() != nil {
			return fmt.Errorf("listing nodes: no answer within %s", listTimeout)
		}
		return err
	}
	byName, joined := map[string]model.Node{}, map[string]bool{}
	for i := range nodes {
		nodes[i].Complaint = clean(nodes[i].Complaint)
		// kops names a Node after its instance, and the provider's ID comes a little later.
		byName[nodes[i].Name], joined[nodes[i].InstanceID], joined[nodes[i].Name] = nodes[i], true, true
	}
	o.joined, o.runsOn = joined, map[imageOn]bool{}
	pods, err := o.objects.Pods(ctx, func(pod *model.Pod) bool {
		node := byName[pod.Node]
		if pod.Ready {
			for _, image := range pod.Images {
				o.runsOn[imageOn{image, node.Traits.Architecture}] = true
			}
		}
		return !pod.Ready || !node.CordonedAt.IsZero() || pod.Static && (pod.Workload == model.KubeAPIServer || pod.Workload == kubeProxy)
	})
	if err != nil {
		return err
	}
	for i := range pods {
		pods[i].Failing.Message, pods[i].Unschedulable = clean(pods[i].Failing.Message), clean(pods[i].Unschedulable)
	}
	o.nodes, o.node, o.pods = nodes, byName, pods
	return nil
}

// isLive is false for a node that is gone or silent, whose pods' status means nothing.
func (o *observation) isLive(node string) bool {
	report, known := o.node[node]
	return known && !report.Silent
}

func (o *observation) apiServers() []model.Pod {
	return model.Where(o.pods, func(pod model.Pod) bool {
		return pod.Static && pod.Workload == model.KubeAPIServer && pod.Ready && o.isLive(pod.Node)
	})
}

// apiUpSince is the time from which pods have had an API server to talk to. What failed before then had an excuse.
func (o *observation) apiUpSince() time.Time {
	servers := o.apiServers()
	if len(servers) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(servers, func(a, b model.Pod) int { return a.Since.Compare(b.Since) }).Since
}

// kopsCommand writes a command for this cluster, if we know its name.
func (o *observation) kopsCommand(words string) string {
	if o.kops != nil {
		words += " --name " + model.ShellQuote(o.kops.Cluster.Name)
	}
	return "`kops " + words + "`"
}

// lasted reports whether something that began at since has gone on for long enough.
func (o *observation) lasted(since time.Time, threshold time.Duration) bool {
	return threshold == 0 || o.now.Sub(since) >= threshold
}

func (o *observation) age(since time.Time) time.Duration {
	return max(0, o.now.Sub(since)).Round(time.Second)
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
