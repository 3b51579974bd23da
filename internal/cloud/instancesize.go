package cloud

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// InstanceSize is the processors and the memory of an instance type.
func (i Inspector) InstanceSize(ctx context.Context, instanceType string) (corev1.ResourceList, error) {
	output, err := i.fleet.ec2.DescribeInstanceTypes(ctx, &ec2.DescribeInstanceTypesInput{InstanceTypes: []ec2types.InstanceType{ec2types.InstanceType(instanceType)}})
	if err != nil {
		return nil, classify("describing the instance type "+instanceType, err)
	}
	if len(output.InstanceTypes) == 0 || output.InstanceTypes[0].VCpuInfo == nil || output.InstanceTypes[0].MemoryInfo == nil {
		return nil, fmt.Errorf("EC2 does not describe the instance type %s", instanceType)
	}
	described := output.InstanceTypes[0]
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(int64(aws.ToInt32(described.VCpuInfo.DefaultVCpus)), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(aws.ToInt64(described.MemoryInfo.SizeInMiB)<<20, resource.BinarySI),
	}, nil
}
