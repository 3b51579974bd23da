package cloud

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// InstanceSize is the processors, memory and GPUs of an instance type.
func (i Inspector) InstanceSize(ctx context.Context, instanceType string) (corev1.ResourceList, error) {
	output, err := i.fleet.ec2.DescribeInstanceTypes(ctx, &ec2.DescribeInstanceTypesInput{InstanceTypes: []ec2types.InstanceType{ec2types.InstanceType(instanceType)}})
	if err != nil {
		return nil, classify("describing the instance type "+instanceType, err)
	}
	if len(output.InstanceTypes) == 0 || output.InstanceTypes[0].VCpuInfo == nil || output.InstanceTypes[0].MemoryInfo == nil {
		return nil, fmt.Errorf("EC2 does not describe the instance type %s", instanceType)
	}
	described := output.InstanceTypes[0]
	var gpus int32
	if described.GpuInfo != nil {
		for _, device := range described.GpuInfo.Gpus {
			if aws.ToString(device.Manufacturer) == "NVIDIA" {
				gpus += aws.ToInt32(device.Count)
			}
		}
	}
	return corev1.ResourceList{
		model.GPU:             *resource.NewQuantity(int64(gpus), resource.DecimalSI),
		corev1.ResourceCPU:    *resource.NewQuantity(int64(aws.ToInt32(described.VCpuInfo.DefaultVCpus)), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(aws.ToInt64(described.MemoryInfo.SizeInMiB)<<20, resource.BinarySI),
	}, nil
}
