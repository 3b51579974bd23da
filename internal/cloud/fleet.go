package cloud

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Fleet is one cluster's Auto Scaling groups and instances.
type Fleet struct {
	cluster string
	asg     *autoscaling.Client
	ec2     *ec2.Client
	elbv2   *elbv2.Client
	elb     *elb.Client
	// templates holds numbered template versions, which never change.
	templates sync.Map
	// bootHashes holds, by instance, the hash in the user data that Karpenter gave it.
	bootHashes sync.Map
}

// Fleet connects to the cluster's region.
func (a *Account) Fleet(cluster model.Cluster) *Fleet {
	regional := a.forRegion(cluster.Region)
	return &Fleet{
		cluster: cluster.Name, asg: autoscaling.NewFromConfig(regional), ec2: ec2.NewFromConfig(regional),
		elbv2: elbv2.NewFromConfig(regional), elb: elb.NewFromConfig(regional),
	}
}

// ScalingGroups returns, by instance group name, the Auto Scaling groups that exist, and the like for Karpenter's groups.
func (f *Fleet) ScalingGroups(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	return f.read(ctx, groups, f.template)
}

// Instances is ScalingGroups without each group's current Template, which costs a call a group.
func (f *Fleet) Instances(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	return f.read(ctx, groups, func(context.Context, *asgtypes.LaunchTemplateSpecification) (model.Template, error) {
		return model.Template{}, nil
	})
}

type templateReader func(context.Context, *asgtypes.LaunchTemplateSpecification) (model.Template, error)

func (f *Fleet) read(ctx context.Context, groups []model.Group, current templateReader) (map[string]model.ScalingGroup, error) {
	described, err := f.describeGroups(ctx, groups)
	if err != nil {
		return nil, err
	}
	// Reading the instances second means that one which is detached meanwhile is still seen.
	alive, err := f.instancesOf(ctx, groups)
	if err != nil {
		return nil, err
	}
	found := map[string]model.ScalingGroup{}
	for _, group := range groups {
		if group.Karpenter {
			found[group.Name], err = f.karpenterGroup(ctx, group, alive[group.Name], current)
		} else if asg, ok := described[group.ASG]; ok {
			found[group.Name], err = f.scalingGroup(ctx, asg, alive[group.Name], current)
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

func (f *Fleet) scalingGroup(ctx context.Context, asg asgtypes.AutoScalingGroup, alive map[string]liveInstance, current templateReader) (model.ScalingGroup, error) {
	spec := templateSpec(asg)
	template, errTemplate := current(ctx, spec)
	warm, errWarm := f.warmPool(ctx, asg)
	if err := cmp.Or(errTemplate, errWarm); err != nil {
		return model.ScalingGroup{}, err
	}
	group := model.ScalingGroup{
		Desired: int(aws.ToInt32(asg.DesiredCapacity)), MaxSize: int(aws.ToInt32(asg.MaxSize)), Template: template, Pinned: isNumbered(spec), Overrides: overridesOf(asg),
		LoadBalancers: model.LoadBalancers{TargetGroups: asg.TargetGroupARNs, Classic: asg.LoadBalancerNames},
		Subnets:       strings.FieldsFunc(aws.ToString(asg.VPCZoneIdentifier), func(r rune) bool { return r == ',' || r == ' ' }),
	}
	for _, process := range asg.SuspendedProcesses {
		group.Suspended = append(group.Suspended, aws.ToString(process.ProcessName))
	}

	listed := map[string]bool{}
	for _, member := range slices.Concat(asg.Instances, warm) {
		id := aws.ToString(member.InstanceId)
		live, isAlive := alive[id]
		if !isAlive || listed[id] {
			continue
		}
		listed[id] = true
		if strings.Contains(string(member.LifecycleState), "Terminat") {
			group.Terminating = append(group.Terminating, id)
			continue
		}
		launchedFrom, err := f.template(ctx, member.LaunchTemplate)
		if err != nil {
			return model.ScalingGroup{}, err
		}
		// A version that was written a moment ago may not be readable yet.
		if spec := member.LaunchTemplate; launchedFrom.Revision == "" && isNumbered(spec) {
			launchedFrom.Revision = aws.ToString(spec.LaunchTemplateId) + ":" + *spec.Version
		}
		instance := model.Instance{
			ID: id, Zone: live.zone, Type: live.instanceType, State: stateOf(member.LifecycleState), LaunchedAt: live.launchedAt,
			Revision: launchedFrom.Revision, Digest: launchedFrom.Digest, ConfigHash: launchedFrom.ConfigHash,
		}
		group.Instances = append(group.Instances, instance)
	}
	for id, live := range alive {
		if !listed[id] {
			group.Instances = append(group.Instances, model.Instance{ID: id, Zone: live.zone, Type: live.instanceType, State: model.Detached, LaunchedAt: live.launchedAt})
		}
	}
	for instance := range model.Pointers(group.Instances) {
		if instance.Revision != "" {
			continue
		}
		launchedFrom, err := f.launchedFrom(ctx, alive[instance.ID])
		if err != nil {
			return model.ScalingGroup{}, err
		}
		instance.Revision, instance.Digest, instance.ConfigHash = launchedFrom.Revision, launchedFrom.Digest, launchedFrom.ConfigHash
	}
	slices.SortFunc(group.Instances, func(a, b model.Instance) int { return strings.Compare(a.ID, b.ID) })
	isUntagged := func(instance model.Instance) bool {
		return instance.State == model.Detached && alive[instance.ID].detachedFrom != aws.ToString(asg.AutoScalingGroupName)
	}
	group.Untagged = model.Where(group.Instances, isUntagged)
	group.Instances = slices.DeleteFunc(group.Instances, isUntagged)
	return group, nil
}

func stateOf(lifecycle asgtypes.LifecycleState) model.InstanceState {
	switch state := string(lifecycle); {
	case strings.HasPrefix(state, "Warmed"):
		return model.Warmed
	case strings.HasPrefix(state, "Pending"):
		return model.Pending
	case strings.HasSuffix(state, "Standby"):
		return model.Standby
	case strings.HasPrefix(state, "Detach"):
		return model.Detached
	}
	return model.InService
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
