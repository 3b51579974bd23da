package cloud

import (
	"context"
	"slices"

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
