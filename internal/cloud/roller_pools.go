package cloud

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// Attachments returns, by instance group name, what each Auto Scaling group that exists is wired to.
func (r *Roller) Attachments(ctx context.Context, groups []model.Group) (map[string]live.Attachments, error) {
	described, err := r.fleet.describeGroups(ctx, groups)
	if err != nil {
		return nil, err
	}
	found := map[string]live.Attachments{}
	for _, group := range groups {
		asg, exists := described[group.ASG]
		if !exists {
			continue
		}
		hooks, err := r.fleet.asg.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &group.ASG})
		if err != nil {
			return nil, classify("describing the lifecycle hooks of "+group.Name, err)
		}
		attached := live.Attachments{TargetGroups: asg.TargetGroupARNs, ClassicBalancers: len(asg.LoadBalancerNames) > 0}
		for _, hook := range hooks.LifecycleHooks {
			name := aws.ToString(hook.LifecycleHookName)
			if aws.ToString(hook.LifecycleTransition) == "autoscaling:EC2_INSTANCE_TERMINATING" && !strings.HasSuffix(name, "-NTHLifecycleHook") {
				attached.TerminationHooks = append(attached.TerminationHooks, name)
			}
		}
		found[group.Name] = attached
	}
	return found, nil
}

// Pools returns, by instance group name, the machines of each Auto Scaling group that exists.
// Unlike ScalingGroups it reads no launch templates, and no instances of other groups.
func (r *Roller) Pools(ctx context.Context, groups []model.Group) (map[string]live.Pool, error) {
	described, err := r.fleet.describeGroups(ctx, groups)
	if err != nil {
		return nil, err
	}
	// Reading the instances second means that one which is detached meanwhile is still seen.
	alive, tagged, err := r.machines(ctx, groups)
	if err != nil {
		return nil, err
	}
	pools := map[string]live.Pool{}
	for _, group := range groups {
		asg, exists := described[group.ASG]
		if !exists {
			continue
		}
		warm, err := r.fleet.warmPool(ctx, asg)
		if err != nil {
			return nil, err
		}
		phases := map[string]live.Phase{}
		for _, id := range tagged[group.ASG] {
			phases[id] = live.Detached
		}
		for _, member := range slices.Concat(warm, asg.Instances) {
			id := aws.ToString(member.InstanceId)
			if phases[id] = machinePhase(member.LifecycleState); strings.Contains(string(member.LifecycleState), "Terminat") {
				delete(phases, id)
			}
		}
		pool := live.Pool{Desired: int(aws.ToInt32(asg.DesiredCapacity))}
		for _, id := range slices.Sorted(maps.Keys(phases)) {
			if machine, isAlive := alive[id]; isAlive {
				machine.Phase = phases[id]
				pool.Machines = append(pool.Machines, machine)
			}
		}
		pools[group.Name] = pool
	}
	return pools, nil
}

func machinePhase(state asgtypes.LifecycleState) live.Phase {
	switch {
	case strings.HasPrefix(string(state), "Warmed"):
		return live.Warm
	case strings.HasPrefix(string(state), "Pending"):
		return live.Launching
	case strings.HasSuffix(string(state), "Standby"):
		return live.Standby
	case state == asgtypes.LifecycleStateDetaching:
		return live.Detaching
	case state == asgtypes.LifecycleStateDetached:
		return live.Detached
	}
	return live.InService
}

// machines has the groups' instances that are not shutting down, by ID, and the IDs tagged as detached from each group.
func (r *Roller) machines(ctx context.Context, groups []model.Group) (map[string]live.Machine, map[string][]string, error) {
	const namesPerCall = 100
	alive, tagged := map[string]live.Machine{}, map[string][]string{}
	for batch := range slices.Chunk(groups, namesPerCall) {
		var names []string
		for _, group := range batch {
			names = append(names, group.Name)
		}
		listed, err := r.fleet.liveInstances(ctx, ec2types.Filter{Name: aws.String("tag:kops.k8s.io/instancegroup"), Values: names})
		if err != nil {
			return nil, nil, err
		}
		for id, instance := range listed {
			alive[id] = live.Machine{ID: id, Zone: instance.zone, Launched: instance.launchedAt}
			if asg := instance.detachedFrom; asg != "" {
				tagged[asg] = append(tagged[asg], id)
			}
		}
	}
	return alive, tagged, nil
}
