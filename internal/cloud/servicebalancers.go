package cloud

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const tagsPerCall = 20

// ServiceLoadBalancers finds those that the cluster's controllers have made for Services and Ingresses, and that send
// traffic to instances.
func (f *Fleet) ServiceLoadBalancers(ctx context.Context) (found model.LoadBalancers, err error) {
	found.TargetGroups, err = f.serviceTargetGroups(ctx)
	if err == nil {
		found.Classic, err = f.serviceClassics(ctx)
	}
	return found, classify("finding the load balancers of Services", err)
}

// belongsToService knows the tags of the cloud controller manager, and of the AWS Load Balancer Controller.
func (f *Fleet) belongsToService(tags map[string]string) bool {
	_, ofCluster := tags["kubernetes.io/cluster/"+f.cluster]
	return ofCluster && tags["kubernetes.io/service-name"] != "" || tags["elbv2.k8s.aws/cluster"] == f.cluster
}

func (f *Fleet) serviceTargetGroups(ctx context.Context) (ours []string, err error) {
	var arns []string
	for pages := elbv2.NewDescribeTargetGroupsPaginator(f.elbv2, &elbv2.DescribeTargetGroupsInput{}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, group := range page.TargetGroups {
			if group.TargetType == elbv2types.TargetTypeEnumInstance {
				arns = append(arns, aws.ToString(group.TargetGroupArn))
			}
		}
	}
	for batch := range slices.Chunk(arns, tagsPerCall) {
		described, err := f.elbv2.DescribeTags(ctx, &elbv2.DescribeTagsInput{ResourceArns: batch})
		if err != nil {
			return nil, err
		}
		for _, resource := range described.TagDescriptions {
			tags := map[string]string{}
			for _, tag := range resource.Tags {
				tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
			}
			if f.belongsToService(tags) {
				ours = append(ours, aws.ToString(resource.ResourceArn))
			}
		}
	}
	return ours, nil
}

func (f *Fleet) serviceClassics(ctx context.Context) (ours []string, err error) {
	var names []string
	for pages := elb.NewDescribeLoadBalancersPaginator(f.elb, &elb.DescribeLoadBalancersInput{}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, balancer := range page.LoadBalancerDescriptions {
			names = append(names, aws.ToString(balancer.LoadBalancerName))
		}
	}
	for batch := range slices.Chunk(names, tagsPerCall) {
		described, err := f.elb.DescribeTags(ctx, &elb.DescribeTagsInput{LoadBalancerNames: batch})
		if err != nil {
			return nil, err
		}
		for _, balancer := range described.TagDescriptions {
			tags := map[string]string{}
			for _, tag := range balancer.Tags {
				tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
			}
			if f.belongsToService(tags) {
				ours = append(ours, aws.ToString(balancer.LoadBalancerName))
			}
		}
	}
	return ours, nil
}

// DeregistrationDelay is the longest for which a Service's load balancer keeps a node's connections.
func (i Inspector) DeregistrationDelay(ctx context.Context) (time.Duration, error) {
	balancers, err := i.fleet.ServiceLoadBalancers(ctx)
	if err != nil {
		return 0, err
	}
	seconds := 0
	for _, arn := range balancers.TargetGroups {
		output, err := i.fleet.elbv2.DescribeTargetGroupAttributes(ctx, &elbv2.DescribeTargetGroupAttributesInput{TargetGroupArn: &arn})
		if err != nil {
			return 0, classify("describing a target group", err)
		}
		for _, attribute := range output.Attributes {
			if delay, _ := strconv.Atoi(aws.ToString(attribute.Value)); aws.ToString(attribute.Key) == "deregistration_delay.timeout_seconds" {
				seconds = max(seconds, delay)
			}
		}
	}
	for _, name := range balancers.Classic {
		output, err := i.fleet.elb.DescribeLoadBalancerAttributes(ctx, &elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: &name})
		if err != nil {
			return 0, classify("describing a load balancer", err)
		}
		if draining := output.LoadBalancerAttributes.ConnectionDraining; draining != nil && draining.Enabled {
			seconds = max(seconds, int(aws.ToInt32(draining.Timeout)))
		}
	}
	return time.Duration(seconds) * time.Second, nil
}
