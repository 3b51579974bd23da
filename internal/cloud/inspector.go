package cloud

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// valuesPerFilter is the most that EC2 takes.
const valuesPerFilter = 200

// Inspector reads what only the checks need. It cannot write.
type Inspector struct {
	account *Account
	fleet   *Fleet
	sts     *sts.Client
	iam     *iam.Client
	kms     *kms.Client
	quotas  *servicequotas.Client
}

// Inspector connects to the cluster's region.
func (a *Account) Inspector(cluster model.Cluster) Inspector {
	regional := a.forRegion(cluster.Region)
	return Inspector{
		account: a, fleet: a.Fleet(cluster), iam: iam.NewFromConfig(regional), sts: sts.NewFromConfig(regional),
		kms: kms.NewFromConfig(regional), quotas: servicequotas.NewFromConfig(regional),
	}
}

// AutoScalingGroupNames lists every one that carries the cluster's tag, whether or not kops knows it.
func (i Inspector) AutoScalingGroupNames(ctx context.Context) (names []string, err error) {
	input := &autoscaling.DescribeAutoScalingGroupsInput{Filters: []asgtypes.Filter{{Name: aws.String("tag:KubernetesCluster"), Values: []string{i.fleet.cluster}}}}
	for pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(i.fleet.asg, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, classify("describing Auto Scaling groups", err)
		}
		for _, asg := range page.AutoScalingGroups {
			names = append(names, aws.ToString(asg.AutoScalingGroupName))
		}
	}
	return names, nil
}

// TerminationHooks is the fleet's.
func (i Inspector) TerminationHooks(ctx context.Context, group model.Group) ([]string, error) {
	return i.fleet.TerminationHooks(ctx, group)
}

// LaunchAttempts is the fleet's.
func (i Inspector) LaunchAttempts(ctx context.Context, group model.Group) ([]model.LaunchAttempt, error) {
	return i.fleet.LaunchAttempts(ctx, group)
}

// MachineImage describes an AMI. It is nil if no instance can be launched from it.
func (i Inspector) MachineImage(ctx context.Context, id string) (*inspect.MachineImage, error) {
	output, err := i.fleet.ec2.DescribeImages(ctx, &ec2.DescribeImagesInput{ImageIds: []string{id}, IncludeDeprecated: aws.Bool(true)})
	if strings.HasPrefix(errorCode(err), "InvalidAMIID") {
		return nil, nil
	}
	if err != nil {
		return nil, classify("describing the image "+id, err)
	}
	if len(output.Images) == 0 || output.Images[0].State != ec2types.ImageStateAvailable {
		return nil, nil
	}
	image := output.Images[0]
	return &inspect.MachineImage{Name: aws.ToString(image.Name), Architecture: strings.Replace(string(image.Architecture), "x86_64", "amd64", 1)}, nil
}

// FreeAddresses has, by ID, how many IPv4 addresses each subnet has left. It leaves out those that have only IPv6.
func (i Inspector) FreeAddresses(ctx context.Context, subnets []string) (map[string]int, error) {
	free := map[string]int{}
	for batch := range slices.Chunk(subnets, valuesPerFilter) {
		input := &ec2.DescribeSubnetsInput{Filters: []ec2types.Filter{{Name: aws.String("subnet-id"), Values: batch}}}
		for pages := ec2.NewDescribeSubnetsPaginator(i.fleet.ec2, input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, classify("describing subnets", err)
			}
			for _, subnet := range page.Subnets {
				if !aws.ToBool(subnet.Ipv6Native) {
					free[aws.ToString(subnet.SubnetId)] = int(aws.ToInt32(subnet.AvailableIpAddressCount))
				}
			}
		}
	}
	return free, nil
}

// RolePolicy reads an inline policy. It is nil if the role has none of that name.
func (i Inspector) RolePolicy(ctx context.Context, role, name string) ([]byte, error) {
	output, err := i.iam.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: &role, PolicyName: &name})
	if errorCode(err) == "NoSuchEntity" {
		return nil, nil
	}
	if err != nil {
		return nil, classify("reading the policy of the role "+role, err)
	}
	document, err := url.PathUnescape(aws.ToString(output.PolicyDocument))
	return []byte(document), err
}
