package cloud

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Detach takes instances out of their group, which launches others. Only a tag then tells kops whose they are, so that comes first.
func (f *Fleet) Detach(ctx context.Context, group model.Group, ids []string) error {
	return f.detach(ctx, group, ids, false)
}

func (f *Fleet) detach(ctx context.Context, group model.Group, ids []string, shrink bool) error {
	const idsPerCall = 20
	for batch := range slices.Chunk(ids, idsPerCall) {
		_, err := f.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: batch, Tags: []ec2types.Tag{{Key: aws.String(detachedTag), Value: &group.ASG}}})
		if err == nil {
			_, err = f.asg.DetachInstances(ctx, &autoscaling.DetachInstancesInput{
				AutoScalingGroupName: &group.ASG, InstanceIds: batch, ShouldDecrementDesiredCapacity: &shrink,
			})
		}
		if err != nil {
			return classifyRace("detaching instances from "+group.Name, err)
		}
	}
	return nil
}

// Terminate ends an instance. If it is a member of a group, that launches another once it notices.
func (f *Fleet) Terminate(ctx context.Context, id string) error {
	_, err := f.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{id}})
	if errorCode(err) == "InvalidInstanceID.NotFound" {
		return nil
	}
	return classify("terminating "+id, err)
}

// TerminateInGroup ends a member through its group, which runs its lifecycle hooks. Unless it shrinks, it launches another.
func (f *Fleet) TerminateInGroup(ctx context.Context, id string, shrink bool) error {
	_, err := f.asg.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &id, ShouldDecrementDesiredCapacity: &shrink,
	})
	return classifyRace("terminating "+id, err)
}

// classifyRace also lets pass what AWS says of an instance that has left its group or died since we last looked.
func classifyRace(doing string, err error) error {
	races := []string{"ValidationError", "InvalidInstanceID.NotFound", "ScalingActivityInProgress", "ResourceContention"}
	if slices.Contains(races, errorCode(err)) {
		return fault.Transient(fmt.Errorf("%s: %w", doing, err))
	}
	return classify(doing, err)
}

// TerminationHooks names a group's lifecycle hooks for termination, less kops's own, which only drains the node.
func (f *Fleet) TerminationHooks(ctx context.Context, group model.Group) ([]string, error) {
	described, err := f.asg.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &group.ASG})
	if err != nil {
		return nil, classify("describing the lifecycle hooks of "+group.Name, err)
	}
	var names []string
	for _, hook := range described.LifecycleHooks {
		name := aws.ToString(hook.LifecycleHookName)
		if aws.ToString(hook.LifecycleTransition) == "autoscaling:EC2_INSTANCE_TERMINATING" && !strings.HasSuffix(name, "-NTHLifecycleHook") {
			names = append(names, name)
		}
	}
	return names, nil
}
