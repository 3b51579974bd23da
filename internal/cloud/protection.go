package cloud

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/sync/errgroup"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// ProtectedInstances returns those that EC2 would refuse to terminate. It can only be asked about one at a time.
func (i Inspector) ProtectedInstances(ctx context.Context, ids []string) ([]string, error) {
	// More would use up the account's allowance of calls, which the cluster's controllers share.
	const callsAtOnce = 2
	protected := make([]string, len(ids))
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(callsAtOnce)
	for n, id := range ids {
		calls.Go(func() error {
			output, err := i.fleet.ec2.DescribeInstanceAttribute(ctx, &ec2.DescribeInstanceAttributeInput{InstanceId: &id, Attribute: ec2types.InstanceAttributeNameDisableApiTermination})
			if strings.HasPrefix(errorCode(err), "InvalidInstanceID") {
				return nil
			}
			if err == nil && output.DisableApiTermination != nil && aws.ToBool(output.DisableApiTermination.Value) {
				protected[n] = id
			}
			return classify("asking whether an instance has termination protection", err)
		})
	}
	err := calls.Wait()
	return model.Where(protected, func(id string) bool { return id != "" }), err
}
