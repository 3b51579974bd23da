package cloud

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// Account is the user's way into AWS, found as kops finds it.
type Account struct {
	config aws.Config
}

// LoadAccount reads the AWS configuration and proves that it yields credentials.
func LoadAccount(ctx context.Context) (*Account, error) {
	const requestTimeout = time.Minute
	loaded, err := config.LoadDefaultConfig(ctx,
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(requestTimeout)),
		config.WithLogger(logging.Nop{}),
		config.WithRetryer(func() aws.Retryer {
			return retry.NewStandard(func(options *retry.StandardOptions) {
				options.MaxAttempts, options.MaxBackoff, options.RateLimiter = 5, 5*time.Second, ratelimit.None
			})
		}))
	if err != nil {
		return nil, fault.New(fault.Usage, "the AWS configuration cannot be loaded: %w", err).WithFix("Check AWS_PROFILE and ~/.aws/config.")
	}
	loaded.Region = cmp.Or(loaded.Region, "us-east-1")
	if _, err := loaded.Credentials.Retrieve(ctx); err != nil {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, fault.New(fault.Usage, "no usable AWS credentials were found").
			WithFix("Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run `aws sso login`.")
	}
	return &Account{config: loaded}, nil
}

// forRegion is the configuration for a cluster's resources. As in kops, KOPS_AWS_ROLE_ARN applies to them and not to S3.
func (a *Account) forRegion(region string) aws.Config {
	regional := a.config.Copy()
	regional.Region = region
	if role := os.Getenv("KOPS_AWS_ROLE_ARN"); role != "" {
		regional.Credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts.NewFromConfig(regional), role))
	}
	return regional
}
