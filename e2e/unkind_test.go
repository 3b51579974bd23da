//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

func TestTheLabsAWSIsNoKinderThanTheRealOne(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{ControlPlaneNodes: 3, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 3}}})
	group := "--auto-scaling-group-name=nodes." + lab.ClusterName

	t.Log("what does not fit is refused")
	_, err := l.Run(t.Context(), l.Env(), "aws", "ec2", "run-instances", "--image-id="+lab.FirstImage, "--instance-type=m6g.large")
	require.ErrorContains(t, err, "does not match the architecture")

	t.Log("a tag is late")
	first := liveIn(l, "nodes")[0].ID
	_, err = l.AWS.EC2.CreateTags(t.Context(), &ec2.CreateTagsInput{Resources: []string{first}, Tags: []ec2types.Tag{{Key: new("late"), Value: new("yes")}}})
	require.NoError(t, err)
	isTagged := func() bool {
		found, err := l.AWS.EC2.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{Filters: []ec2types.Filter{{Name: new("tag:late"), Values: []string{"yes"}}}})
		require.NoError(t, err)
		return len(found.Reservations) > 0
	}
	require.False(t, isTagged())
	awaitCondition(t, "the tag", isTagged)

	t.Log("a target is not healthy at once")
	targetGroup := attachTargetGroup(t, l, "nodes")
	isHealthy := func() bool {
		health, err := elbv2Client(l).DescribeTargetHealth(t.Context(), &elbv2.DescribeTargetHealthInput{TargetGroupArn: &targetGroup})
		require.NoError(t, err)
		return health.TargetHealthDescriptions[0].TargetHealth.State == "healthy"
	}
	require.False(t, isHealthy())
	awaitCondition(t, "a healthy target", isHealthy)

	t.Log("zones are balanced, and balanced again")
	subnets := func() []string {
		return strings.Fields(awsCLI(t, l, "ec2", "describe-instances", "--query=Reservations[].Instances[].SubnetId",
			"--filters", "Name=tag:kops.k8s.io/instancegroup,Values=nodes", "Name=instance-state-name,Values=running"))
	}
	all := subnets()
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(all))), 3)
	awsCLI(t, l, "autoscaling", "update-auto-scaling-group", group, "--vpc-zone-identifier="+all[0])
	awsCLI(t, l, "autoscaling", "update-auto-scaling-group", group, "--desired-capacity=5")
	awsCLI(t, l, "autoscaling", "update-auto-scaling-group", group, "--vpc-zone-identifier="+strings.Join(all, ","))
	awaitCondition(t, "a rebalance", func() bool { return countTerminated(l, lab.Worker) > 0 })
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(subnets()))), 3)
}
