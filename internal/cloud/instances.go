package cloud

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// The tags by which kops knows an instance's group, and the Auto Scaling group that it was detached from.
const groupTag, detachedTag = "kops.k8s.io/instancegroup", "kops.k8s.io/detached-from-asg"

type liveInstance struct {
	launchedAt   time.Time
	zone         string
	instanceType string
	detachedFrom string
	tags         []ec2types.Tag
}

// liveInstances has, by ID, each instance that is not shutting down.
// An Auto Scaling group lists a terminated instance as in service for a minute or two, so it cannot tell us this.
func (f *Fleet) liveInstances(ctx context.Context, narrower ...ec2types.Filter) (map[string]liveInstance, error) {
	filters := append([]ec2types.Filter{
		{Name: aws.String("tag:KubernetesCluster"), Values: []string{f.cluster}},
		{Name: aws.String("instance-state-name"), Values: []string{"pending", "running", "stopping", "stopped"}},
	}, narrower...)
	alive := map[string]liveInstance{}
	return alive, f.eachInstance(ctx, filters, func(instance ec2types.Instance) {
		alive[aws.ToString(instance.InstanceId)] = liveInstance{
			launchedAt: aws.ToTime(instance.LaunchTime), zone: aws.ToString(ptr.Deref(instance.Placement, ec2types.Placement{}).AvailabilityZone),
			instanceType: string(instance.InstanceType), detachedFrom: tagValue(instance.Tags, detachedTag), tags: instance.Tags,
		}
	})
}

func (f *Fleet) eachInstance(ctx context.Context, filters []ec2types.Filter, visit func(ec2types.Instance)) error {
	for pages := ec2.NewDescribeInstancesPaginator(f.ec2, &ec2.DescribeInstancesInput{MaxResults: aws.Int32(1000), Filters: filters}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return classify("describing instances", err)
		}
		for _, reservation := range page.Reservations {
			for _, instance := range reservation.Instances {
				visit(instance)
			}
		}
	}
	return nil
}

func tagValue(tags []ec2types.Tag, key string) string {
	for _, tag := range tags {
		if aws.ToString(tag.Key) == key {
			return aws.ToString(tag.Value)
		}
	}
	return ""
}

// instancesOf has the live instances of each group, by the group's name.
func (f *Fleet) instancesOf(ctx context.Context, groups []model.Group) (map[string]map[string]liveInstance, error) {
	const namesPerCall = 100
	byGroup := map[string]map[string]liveInstance{}
	for batch := range slices.Chunk(groups, namesPerCall) {
		filter := ec2types.Filter{Name: aws.String("tag:" + groupTag)}
		for _, group := range batch {
			filter.Values = append(filter.Values, group.Name)
		}
		alive, err := f.liveInstances(ctx, filter)
		if err != nil {
			return nil, err
		}
		for id, instance := range alive {
			name := tagValue(instance.tags, groupTag)
			if byGroup[name] == nil {
				byGroup[name] = map[string]liveInstance{}
			}
			byGroup[name][id] = instance
		}
	}
	return byGroup, nil
}
