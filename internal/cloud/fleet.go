package cloud

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// detachedTag is how kops remembers the group of an instance that it detached in order to surge.
const detachedTag = "kops.k8s.io/detached-from-asg"

// Fleet is one cluster's Auto Scaling groups and instances.
type Fleet struct {
	cluster string
	asg     *autoscaling.Client
	ec2     *ec2.Client
	// templates holds numbered template versions, which never change.
	templates sync.Map
	// bootHashes holds, by instance, the hash in the user data that Karpenter gave it.
	bootHashes sync.Map
}

// Fleet connects to the cluster's region.
func (a *Account) Fleet(cluster model.Cluster) *Fleet {
	regional := a.forRegion(cluster.Region)
	return &Fleet{cluster: cluster.Name, asg: autoscaling.NewFromConfig(regional), ec2: ec2.NewFromConfig(regional)}
}

// ScalingGroups returns, by instance group name, the Auto Scaling groups that exist, and the like for Karpenter's groups.
func (f *Fleet) ScalingGroups(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	described, err := f.describeGroups(ctx, groups)
	if err != nil {
		return nil, err
	}
	// Reading the instances second means that one which is detached meanwhile is still seen.
	alive, err := f.liveInstances(ctx)
	if err != nil {
		return nil, err
	}
	found := map[string]model.ScalingGroup{}
	for _, group := range groups {
		if group.Karpenter {
			found[group.Name], err = f.karpenterGroup(ctx, group, alive)
		} else if asg, ok := described[group.ASG]; ok {
			found[group.Name], err = f.scalingGroup(ctx, asg, alive)
		}
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// VerifyNodes refuses Nodes of which none runs on an instance of this cluster. Taken for ours, they would make every
// instance look as if it had never joined.
func (f *Fleet) VerifyNodes(ctx context.Context, nodes []model.Node) error {
	alive, err := f.liveInstances(ctx)
	if err != nil {
		return err
	}
	isOurs := func(node model.Node) bool {
		_, found := alive[node.InstanceID]
		return found
	}
	switch {
	case slices.ContainsFunc(nodes, isOurs):
		return nil
	case len(nodes) == 0:
		return fault.Transient(fmt.Errorf("the kubeconfig leads to a cluster with no Nodes, which may not be %s", f.cluster))
	}
	return fault.New(fault.Usage, "the kubeconfig leads to another cluster: none of its Nodes, such as %s, is an instance of %s", nodes[0].Name, f.cluster).
		WithFix("Check the kubeconfig's context, and any tunnel that it uses.")
}

// Terminate ends an instance. Its Auto Scaling group launches another.
func (f *Fleet) Terminate(ctx context.Context, instanceID string) error {
	_, err := f.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{instanceID}})
	if errorCode(err) == "InvalidInstanceID.NotFound" {
		return nil
	}
	return classify("terminating "+instanceID, err)
}

func (f *Fleet) describeGroups(ctx context.Context, groups []model.Group) (map[string]asgtypes.AutoScalingGroup, error) {
	const namesPerCall = 50
	described := map[string]asgtypes.AutoScalingGroup{}
	for batch := range slices.Chunk(groups, namesPerCall) {
		input := &autoscaling.DescribeAutoScalingGroupsInput{}
		for _, group := range batch {
			input.AutoScalingGroupNames = append(input.AutoScalingGroupNames, group.ASG)
		}
		for pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(f.asg, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, classify("describing Auto Scaling groups", err)
			}
			for _, asg := range page.AutoScalingGroups {
				described[aws.ToString(asg.AutoScalingGroupName)] = asg
			}
		}
	}
	return described, nil
}

type liveInstance struct {
	launchedAt   time.Time
	zone         string
	detachedFrom string
	tags         []ec2types.Tag
}

// liveInstances has, by ID, each instance that is not shutting down.
// An Auto Scaling group lists a terminated instance as in service for a minute or two, so it cannot tell us this.
func (f *Fleet) liveInstances(ctx context.Context, narrower ...ec2types.Filter) (map[string]liveInstance, error) {
	input := &ec2.DescribeInstancesInput{MaxResults: aws.Int32(1000), Filters: append([]ec2types.Filter{
		{Name: aws.String("tag:KubernetesCluster"), Values: []string{f.cluster}},
		{Name: aws.String("instance-state-name"), Values: []string{"pending", "running", "stopping", "stopped"}},
	}, narrower...)}
	alive := map[string]liveInstance{}
	for pages := ec2.NewDescribeInstancesPaginator(f.ec2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, classify("describing instances", err)
		}
		for _, reservation := range page.Reservations {
			for _, instance := range reservation.Instances {
				alive[aws.ToString(instance.InstanceId)] = liveInstance{
					launchedAt: aws.ToTime(instance.LaunchTime), zone: aws.ToString(ptr.Deref(instance.Placement, ec2types.Placement{}).AvailabilityZone),
					detachedFrom: tagValue(instance.Tags, detachedTag), tags: instance.Tags,
				}
			}
		}
	}
	return alive, nil
}

func tagValue(tags []ec2types.Tag, key string) string {
	for _, tag := range tags {
		if aws.ToString(tag.Key) == key {
			return aws.ToString(tag.Value)
		}
	}
	return ""
}

func (f *Fleet) scalingGroup(ctx context.Context, asg asgtypes.AutoScalingGroup, alive map[string]liveInstance) (model.ScalingGroup, error) {
	spec := templateSpec(asg)
	template, err := f.template(ctx, spec)
	if err != nil {
		return model.ScalingGroup{}, err
	}
	group := model.ScalingGroup{Desired: int(aws.ToInt32(asg.DesiredCapacity)), Template: template, Pinned: isNumbered(spec)}

	warm, err := f.warmPool(ctx, asg)
	if err != nil {
		return model.ScalingGroup{}, err
	}
	members := map[string]bool{}
	for _, member := range slices.Concat(asg.Instances, warm) {
		id, lifecycle := aws.ToString(member.InstanceId), string(member.LifecycleState)
		live, isAlive := alive[id]
		if isAlive && strings.Contains(lifecycle, "Terminat") {
			group.Terminating = append(group.Terminating, id)
			continue
		}
		if !isAlive || members[id] || strings.HasPrefix(lifecycle, "Detach") {
			continue
		}
		members[id] = true
		launchedFrom, err := f.template(ctx, member.LaunchTemplate)
		if err != nil {
			return model.ScalingGroup{}, err
		}
		// A version that was written a moment ago may not be readable yet.
		if spec := member.LaunchTemplate; launchedFrom.Revision == "" && isNumbered(spec) {
			launchedFrom.Revision = aws.ToString(spec.LaunchTemplateId) + ":" + *spec.Version
		}
		group.Instances = append(group.Instances, model.Instance{
			ID: id, Revision: launchedFrom.Revision, ConfigHash: launchedFrom.ConfigHash,
			LaunchedAt: live.launchedAt, Warm: strings.HasPrefix(lifecycle, "Warmed"),
		})
	}
	for id, live := range alive {
		if live.detachedFrom == aws.ToString(asg.AutoScalingGroupName) && !members[id] {
			group.Instances = append(group.Instances, model.Instance{ID: id, LaunchedAt: live.launchedAt, Detached: true})
		}
	}
	slices.SortFunc(group.Instances, func(a, b model.Instance) int { return strings.Compare(a.ID, b.ID) })
	return group, nil
}

func (f *Fleet) warmPool(ctx context.Context, asg asgtypes.AutoScalingGroup) ([]asgtypes.Instance, error) {
	if asg.WarmPoolConfiguration == nil {
		return nil, nil
	}
	var instances []asgtypes.Instance
	input := &autoscaling.DescribeWarmPoolInput{AutoScalingGroupName: asg.AutoScalingGroupName}
	for pages := autoscaling.NewDescribeWarmPoolPaginator(f.asg, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, classify("describing the warm pool of "+aws.ToString(asg.AutoScalingGroupName), err)
		}
		instances = append(instances, page.Instances...)
	}
	return instances, nil
}
