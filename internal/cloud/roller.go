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
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Roller is a Fleet with the calls that replacing workers without kops needs.
type Roller struct {
	fleet     *Fleet
	balancers *elbv2.Client
}

// Roller connects to the cluster's region.
func (a *Account) Roller(cluster model.Cluster) *Roller {
	return &Roller{fleet: a.Fleet(cluster), balancers: elbv2.NewFromConfig(a.forRegion(cluster.Region))}
}

// Detach takes instances out of their group, which launches others. The tag goes first, or a crash would lose them.
func (r *Roller) Detach(ctx context.Context, group model.Group, ids []string) error {
	const idsPerCall = 20
	for batch := range slices.Chunk(ids, idsPerCall) {
		_, err := r.fleet.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: batch, Tags: []ec2types.Tag{{Key: aws.String(detachedTag), Value: &group.ASG}}})
		if err == nil {
			_, err = r.fleet.asg.DetachInstances(ctx, &autoscaling.DetachInstancesInput{
				AutoScalingGroupName: &group.ASG, InstanceIds: batch, ShouldDecrementDesiredCapacity: aws.Bool(false),
			})
		}
		if err != nil {
			return classifyRace("detaching instances from "+group.Name, err)
		}
	}
	return nil
}

// Retire ends a member through its group, which runs its lifecycle hooks and launches another.
func (r *Roller) Retire(ctx context.Context, id string) error {
	_, err := r.fleet.asg.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &id, ShouldDecrementDesiredCapacity: aws.Bool(false),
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

// TerminateAll ends instances that are detached or in a warm pool.
func (r *Roller) TerminateAll(ctx context.Context, ids []string) error {
	const idsPerCall = 100
	for batch := range slices.Chunk(ids, idsPerCall) {
		_, err := r.fleet.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: batch})
		if err != nil {
			// One that is long gone fails the whole call. The next look no longer lists it.
			return classifyRace("terminating "+strings.Join(batch[:min(3, len(batch))], ", "), err)
		}
	}
	return nil
}

// Deregister takes instances out of target groups, and returns those that still have connections draining.
func (r *Roller) Deregister(ctx context.Context, targetGroups, ids []string) ([]string, error) {
	var draining []string
	for _, arn := range targetGroups {
		// Asking for all targets finds an instance at whichever port it was registered.
		health, err := r.balancers.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: &arn})
		if errorCode(err) == "TargetGroupNotFound" {
			continue
		} else if err != nil {
			return nil, classify("describing the targets of "+arn, err)
		}
		var registered []elbv2types.TargetDescription
		for _, target := range health.TargetHealthDescriptions {
			if target.Target == nil || target.TargetHealth == nil || !slices.Contains(ids, aws.ToString(target.Target.Id)) ||
				target.TargetHealth.State == elbv2types.TargetHealthStateEnumUnused {
				continue
			}
			draining = append(draining, *target.Target.Id)
			if !strings.HasSuffix(string(target.TargetHealth.State), "draining") {
				registered = append(registered, *target.Target)
			}
		}
		if len(registered) == 0 {
			continue
		}
		_, err = r.balancers.DeregisterTargets(ctx, &elbv2.DeregisterTargetsInput{TargetGroupArn: &arn, Targets: registered})
		if err != nil && errorCode(err) != "InvalidTarget" {
			return nil, classify("deregistering instances from "+arn, err)
		}
	}
	return draining, nil
}
