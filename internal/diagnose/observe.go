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

func (e *exam) readGroups(ctx context.Context) error {
	if e.kops == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	scaling, err := e.kops.Fleet.ScalingGroups(ctx, e.kops.Cluster.KubeletGroups())
	if err != nil {
		return err
	}
	var views []model.GroupView
	for _, group := range e.kops.Cluster.KubeletGroups() {
		if asg, exists := scaling[group.Name]; exists {
			views = append(views, model.GroupView{Group: group, Exists: true, ScalingGroup: asg, Config: e.configs[group.Name].NodeConfig})
		}
	}
	configs := make([]cachedConfig, len(views))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(8)
	for i, view := range views {
		configs[i] = e.configs[view.Name]
		// A group in which nothing is booting needs no read of S3 at every look.
		if !view.Bootable() || time.Since(configs[i].read) > configLifetime || len(e.unjoined(view)) > 0 {
			reads.Go(func() (err error) {
				configs[i].read = time.Now()
				configs[i].NodeConfig, err = e.kops.Store.NodeConfig(ctx, view.Group)
				return err
			})
		}
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	e.groups, e.configs = views, map[string]cachedConfig{}
	for i, config := range configs {
		e.groups[i].Config, e.configs[views[i].Name] = config.NodeConfig, config
	}
	return nil
}

// unjoined returns the instances that should have a Node and, as far as we know, have none.
func (e *exam) unjoined(group model.GroupView) []model.Instance {
	return model.Where(group.Instances, func(instance model.Instance) bool { return instance.IsMember() && !e.joined[instance.ID] })
}

func (e *exam) readCluster(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	nodes, err := e.objects.Nodes(limited)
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
	e.joined, e.runsOn = joined, map[imageOn]bool{}
	pods, err := e.objects.Pods(ctx, func(pod *model.Pod) bool {
		node := byName[pod.Node]
		if pod.Ready {
			for _, image := range pod.Images {
				e.runsOn[imageOn{image, node.Traits.Architecture}] = true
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
	e.nodes, e.node, e.pods = nodes, byName, pods
	return nil
}

// isLive is false for a node that is gone or silent, whose pods' status means nothing.
func (e *exam) isLive(node string) bool {
	report, known := e.node[node]
	return known && !report.Silent
}

func (e *exam) apiServers() []model.Pod {
	return model.Where(e.pods, func(pod model.Pod) bool {
		return pod.Static && pod.Workload == model.KubeAPIServer && pod.Ready && e.isLive(pod.Node)
	})
}

// apiUpSince is the time from which pods have had an API server to talk to. What failed before then had an excuse.
func (e *exam) apiUpSince() time.Time {
	servers := e.apiServers()
	if len(servers) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(servers, func(a, b model.Pod) int { return a.Since.Compare(b.Since) }).Since
}

// kopsCommand writes a command for this cluster, if we know its name.
func (e *exam) kopsCommand(words string) string {
	if e.kops != nil {
		words += " --name " + model.ShellQuote(e.kops.Cluster.Name)
	}
	return "`kops " + words + "`"
}
