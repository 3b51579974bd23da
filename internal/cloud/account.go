package cloud

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Account is the user's way into AWS, found as kops finds it.
type Account struct {
	config aws.Config
}

// LoadAccount reads the AWS configuration and proves that it yields credentials.
func LoadAccount(ctx context.Context) (*Account, error) {
	loaded, err := loadConfig(ctx)
	if err != nil {
		return nil, fault.New(fault.Usage, "the AWS configuration cannot be loaded: %w", err).WithFix("Check AWS_PROFILE and ~/.aws/config.")
	}
	account := &Account{config: withSession(loaded, fetchCredentials)}
	if _, err := account.config.Credentials.Retrieve(ctx); err != nil {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, fault.New(fault.Usage, "%w", err).
			WithFix("Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run `aws sso login`.")
	}
	return account, nil
}

func loadConfig(ctx context.Context) (aws.Config, error) {
	const requestTimeout = time.Minute
	return config.LoadDefaultConfig(ctx,
		// A profile's role is assumed in the region that is known at this point. kops has the same default.
		config.WithDefaultRegion("us-east-1"),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTimeout(requestTimeout)),
		config.WithLogger(logging.Nop{}),
		config.WithRetryer(func() aws.Retryer { return newRetryer() }))
}

// fetchCredentials reads the configuration anew, so that keys which another program writes to a file are picked up too.
func fetchCredentials(ctx context.Context) (aws.Credentials, error) {
	loaded, err := loadConfig(ctx)
	if err != nil {
		return aws.Credentials{}, err
	}
	credentials, err := loaded.Credentials.Retrieve(ctx)
	// This error can quote what the process printed, keys and all.
	if _, ofProcess := errors.AsType[*processcreds.ProviderError](err); ofProcess {
		err = errors.New("the profile's credential_process failed, or printed no credentials")
	}
	return credentials, err
}

func newRetryer(more ...retry.IsErrorRetryable) aws.Retryer {
	return retry.NewStandard(func(options *retry.StandardOptions) {
		options.MaxAttempts, options.MaxBackoff, options.RateLimiter = 5, 5*time.Second, ratelimit.None
		options.Retryables = append(more, options.Retryables...)
	})
}

// withSession makes a call whose credentials expire on the way try again with new ones.
func withSession(base aws.Config, fetch func(context.Context) (aws.Credentials, error)) aws.Config {
	s := &session{fetch: fetch}
	renewIfExpired := retry.IsErrorRetryableFunc(func(err error) aws.Ternary {
		if !fault.SaysExpired(errorCode(err)) {
			return aws.UnknownTernary
		}
		s.drop()
		return aws.TrueTernary
	})
	base.Credentials, base.Retryer = s, func() aws.Retryer { return newRetryer(renewIfExpired) }
	return base
}

// forRegion is the configuration for a cluster's resources. As in kops, KOPS_AWS_ROLE_ARN applies to them and not to S3.
func (a *Account) forRegion(region string) aws.Config {
	regional := a.config.Copy()
	regional.Region = region
	if role := os.Getenv("KOPS_AWS_ROLE_ARN"); role != "" {
		return withSession(regional, stscreds.NewAssumeRoleProvider(sts.NewFromConfig(regional), role).Retrieve)
	}
	return regional
}

// lifetime says how long the user's own credentials last. Any role that is assumed with them ends no later.
func (a *Account) lifetime(ctx context.Context) model.Credentials {
	credentials, err := a.config.Credentials.Retrieve(ctx)
	if err != nil || credentials.CanExpire || credentials.SessionToken == "" {
		return model.Credentials{}
	}
	lifetime := model.Credentials{Temporary: true}
	// The AWS CLI exports the first of these variables beside session keys, and older tools the second.
	if credentials.SessionToken == os.Getenv("AWS_SESSION_TOKEN") {
		stamp := cmp.Or(os.Getenv("AWS_CREDENTIAL_EXPIRATION"), os.Getenv("AWS_SESSION_EXPIRATION"))
		lifetime.Expires, _ = time.Parse(time.RFC3339, strings.TrimSpace(stamp))
	}
	return lifetime
}
