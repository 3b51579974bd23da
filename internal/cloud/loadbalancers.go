package cloud

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// registration is one instance in one load balancer.
type registration struct {
	balancer, instance string
	state              model.TargetState
	// deregister takes it out.
	deregister func(context.Context) error
}

// Targets says where instances stand with some load balancers.
func (f *Fleet) Targets(ctx context.Context, balancers model.LoadBalancers) (model.Targets, error) {
	registrations, err := f.registrations(ctx, balancers)
	targets := model.Targets{}
	for _, r := range registrations {
		targets.Set(r.balancer, r.instance, r.state)
	}
	return targets, err
}

// Deregister takes instances out of load balancers, and returns those that may still have connections draining.
func (f *Fleet) Deregister(ctx context.Context, balancers model.LoadBalancers, ids []string) (draining []string, err error) {
	registrations, err := f.registrations(ctx, balancers)
	if err != nil {
		return nil, err
	}
	for _, r := range registrations {
		if !slices.Contains(ids, r.instance) {
			continue
		}
		draining = append(draining, r.instance)
		if r.state == model.TargetDraining {
			continue
		}
		if err := r.deregister(ctx); err != nil && !slices.Contains([]string{"InvalidTarget", "InvalidInstance"}, errorCode(err)) {
			return nil, classify("deregistering "+r.instance, err)
		}
	}
	return draining, nil
}

// Register puts an instance back into load balancers. It is no error if it is there.
func (f *Fleet) Register(ctx context.Context, balancers model.LoadBalancers, id string) error {
	for _, arn := range balancers.TargetGroups {
		_, err := f.elbv2.RegisterTargets(ctx, &elbv2.RegisterTargetsInput{TargetGroupArn: &arn, Targets: []elbv2types.TargetDescription{{Id: &id}}})
		if err != nil {
			return classify("registering "+id+" with "+arn, err)
		}
	}
	for _, name := range balancers.Classic {
		_, err := f.elb.RegisterInstancesWithLoadBalancer(ctx, &elb.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: &name, Instances: []elbtypes.Instance{{InstanceId: &id}}})
		if err != nil {
			return classify("registering "+id+" with "+name, err)
		}
	}
	return nil
}

func (f *Fleet) registrations(ctx context.Context, balancers model.LoadBalancers) (all []registration, err error) {
	for _, arn := range balancers.TargetGroups {
		found, err := f.inTargetGroup(ctx, arn)
		if err != nil && errorCode(err) != "TargetGroupNotFound" {
			return nil, classify("describing the targets of "+arn, err)
		}
		all = append(all, found...)
	}
	for _, name := range balancers.Classic {
		found, err := f.inClassic(ctx, name)
		if err != nil && errorCode(err) != "LoadBalancerNotFound" {
			return nil, classify("describing the instances of the load balancer "+name, err)
		}
		all = append(all, found...)
	}
	return all, nil
}

func (f *Fleet) inTargetGroup(ctx context.Context, arn string) (found []registration, err error) {
	// Asking for all targets finds an instance at whichever port it was registered.
	health, err := f.elbv2.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: &arn})
	if err != nil {
		return nil, err
	}
	for _, target := range health.TargetHealthDescriptions {
		if target.Target == nil || target.TargetHealth == nil || target.TargetHealth.State == elbv2types.TargetHealthStateEnumUnused {
			continue
		}
		r := registration{balancer: arn, instance: aws.ToString(target.Target.Id), state: model.TargetUnhealthy, deregister: func(ctx context.Context) error {
			_, err := f.elbv2.DeregisterTargets(ctx, &elbv2.DeregisterTargetsInput{TargetGroupArn: &arn, Targets: []elbv2types.TargetDescription{*target.Target}})
			return err
		}}
		switch state := target.TargetHealth.State; {
		case state == elbv2types.TargetHealthStateEnumInitial:
			r.state = model.TargetInitial
		// A target group with no health checks calls every target unavailable, and uses it.
		case state == elbv2types.TargetHealthStateEnumHealthy, state == elbv2types.TargetHealthStateEnumUnavailable:
			r.state = model.TargetHealthy
		case strings.HasSuffix(string(state), "draining"):
			r.state = model.TargetDraining
		}
		found = append(found, r)
	}
	return found, nil
}

func (f *Fleet) inClassic(ctx context.Context, name string) (found []registration, err error) {
	health, err := f.elb.DescribeInstanceHealth(ctx, &elb.DescribeInstanceHealthInput{LoadBalancerName: &name})
	if err != nil {
		return nil, err
	}
	for _, instance := range health.InstanceStates {
		r := registration{balancer: name, instance: aws.ToString(instance.InstanceId), state: model.TargetUnhealthy, deregister: func(ctx context.Context) error {
			_, err := f.elb.DeregisterInstancesFromLoadBalancer(ctx, &elb.DeregisterInstancesFromLoadBalancerInput{
				LoadBalancerName: &name, Instances: []elbtypes.Instance{{InstanceId: instance.InstanceId}},
			})
			return err
		}}
		// A Classic Load Balancer has no states for these, and tells them only in words.
		switch description := aws.ToString(instance.Description); {
		case strings.Contains(description, "not currently registered"):
			continue
		case strings.Contains(description, "deregistration"):
			r.state = model.TargetDraining
		case strings.Contains(description, "registration"):
			r.state = model.TargetInitial
		case aws.ToString(instance.State) == "InService":
			r.state = model.TargetHealthy
		}
		found = append(found, r)
	}
	return found, nil
}
