package cloud

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
)

// OfferedZones lists the zones in which EC2 offers an instance type.
func (i Inspector) OfferedZones(ctx context.Context, instanceType string) (zones []string, err error) {
	input := &ec2.DescribeInstanceTypeOfferingsInput{
		LocationType: ec2types.LocationTypeAvailabilityZone, Filters: []ec2types.Filter{{Name: aws.String("instance-type"), Values: []string{instanceType}}},
	}
	for pages := ec2.NewDescribeInstanceTypeOfferingsPaginator(i.fleet.ec2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, classify("describing the offerings of "+instanceType, err)
		}
		for _, offering := range page.InstanceTypeOfferings {
			zones = append(zones, aws.ToString(offering.Location))
		}
	}
	return zones, nil
}

// Key describes a KMS key by any of its names. For "" that is the account's default key for EBS.
func (i Inspector) Key(ctx context.Context, name string) (inspect.Key, error) {
	if name == "" {
		output, err := i.fleet.ec2.GetEbsDefaultKmsKeyId(ctx, &ec2.GetEbsDefaultKmsKeyIdInput{})
		if err != nil {
			return inspect.Key{}, classify("reading the default key for EBS", err)
		}
		name = aws.ToString(output.KmsKeyId)
	}
	// AWS's own key cannot be disabled, and is made when it is first used.
	if strings.HasSuffix(name, "alias/aws/ebs") {
		return inspect.Key{ID: name, State: inspect.KeyEnabled}, nil
	}
	output, err := i.kms.DescribeKey(ctx, &kms.DescribeKeyInput{KeyId: &name})
	if errorCode(err) == "NotFoundException" {
		return inspect.Key{ID: name, State: "Missing"}, nil
	}
	if err != nil {
		return inspect.Key{}, classify("describing the key "+name, err)
	}
	return inspect.Key{ID: aws.ToString(output.KeyMetadata.Arn), State: string(output.KeyMetadata.KeyState)}, nil
}

// VCPUs is what one instance of a type counts towards a quota.
func (i Inspector) VCPUs(ctx context.Context, instanceType string) (int, error) {
	output, err := i.fleet.ec2.DescribeInstanceTypes(ctx, &ec2.DescribeInstanceTypesInput{InstanceTypes: []ec2types.InstanceType{ec2types.InstanceType(instanceType)}})
	if err != nil {
		return 0, classify("describing the instance type "+instanceType, err)
	}
	if len(output.InstanceTypes) == 0 || output.InstanceTypes[0].VCpuInfo == nil {
		return 0, fmt.Errorf("EC2 does not describe the instance type %s", instanceType)
	}
	return int(aws.ToInt32(output.InstanceTypes[0].VCpuInfo.DefaultVCpus)), nil
}

// Quota reads one of EC2's, by its code.
func (i Inspector) Quota(ctx context.Context, code string) (int, error) {
	output, err := i.quotas.GetServiceQuota(ctx, &servicequotas.GetServiceQuotaInput{ServiceCode: aws.String("ec2"), QuotaCode: &code})
	if err != nil {
		return 0, classify("reading the quota "+code, err)
	}
	if output.Quota == nil || output.Quota.Value == nil {
		return 0, fmt.Errorf("the quota %s has no value", code)
	}
	return int(*output.Quota.Value), nil
}

// RunningInstances counts all that share the cluster's quotas: those of its account, in its region.
func (i Inspector) RunningInstances(ctx context.Context) (map[inspect.Purchase]int, error) {
	running := map[inspect.Purchase]int{}
	states := ec2types.Filter{Name: aws.String("instance-state-name"), Values: []string{"pending", "running"}}
	return running, i.fleet.eachInstance(ctx, []ec2types.Filter{states}, func(instance ec2types.Instance) {
		if ptr.Deref(instance.Placement, ec2types.Placement{}).Tenancy != ec2types.TenancyHost {
			running[inspect.Purchase{Type: string(instance.InstanceType), Spot: instance.InstanceLifecycle == ec2types.InstanceLifecycleTypeSpot}]++
		}
	})
}

// EtcdVolumes finds them as etcd-manager does: by a tag that names the etcd cluster, and whose value begins with the member.
func (i Inspector) EtcdVolumes(ctx context.Context) (volumes []inspect.EtcdVolume, err error) {
	input := &ec2.DescribeVolumesInput{Filters: []ec2types.Filter{{Name: aws.String("tag:kubernetes.io/cluster/" + i.fleet.cluster), Values: []string{"owned"}}}}
	for pages := ec2.NewDescribeVolumesPaginator(i.fleet.ec2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, classify("describing volumes", err)
		}
		for _, volume := range page.Volumes {
			for _, tag := range volume.Tags {
				if etcd, isOfEtcd := strings.CutPrefix(aws.ToString(tag.Key), "k8s.io/etcd/"); isOfEtcd {
					member, _, _ := strings.Cut(aws.ToString(tag.Value), "/")
					volumes = append(volumes, inspect.EtcdVolume{
						ID: aws.ToString(volume.VolumeId), Name: tagValue(volume.Tags, "Name"), Cluster: etcd, Member: member,
						Key: aws.ToString(volume.KmsKeyId), Attached: len(volume.Attachments) > 0,
					})
				}
			}
		}
	}
	return volumes, nil
}
