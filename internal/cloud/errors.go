// Package cloud reads and changes a cluster's AWS resources.
package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

var (
	rejectedCodes = []string{"InvalidAccessKeyId", "InvalidClientTokenId", "SignatureDoesNotMatch", "AuthFailure", "InvalidToken"}
	deniedCodes   = []string{"AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "Forbidden"}
)

// classify names what was being done, marks what is worth a retry, and gives a fix for the rest.
func classify(doing string, err error) error {
	if err == nil {
		return nil
	}
	switch code := errorCode(err); {
	case errors.Is(err, context.Canceled):
		return fmt.Errorf("%s: %w", doing, context.Canceled)
	case fault.SaysExpired(code):
		return fault.Expired(doing)
	case slices.Contains(rejectedCodes, code):
		return fault.New(fault.Usage, "%s: AWS rejects the credentials (%s)", doing, code).WithFix("Check AWS_PROFILE or AWS_ACCESS_KEY_ID.")
	case slices.Contains(deniedCodes, code):
		// An answer to HEAD has no body, and so no words.
		return cmp.Or(fault.IfDenied(doing, err.Error()), fault.IfDenied(doing, "AccessDenied"))
	case isRetryable(err):
		return fault.Transient(fmt.Errorf("%s: %w", doing, err))
	case errors.Is(err, errNoCredentials):
		return fault.New(fault.Usage, "%s: %w", doing, err).WithFix("Log in again, for example with `aws sso login`.")
	}
	return fmt.Errorf("%s: %w", doing, err)
}

func isRetryable(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || httpStatus(err) >= 500 || httpStatus(err) == 429 ||
		retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err) == aws.TrueTernary
}

func errorCode(err error) string {
	if apiErr, ok := errors.AsType[smithy.APIError](err); ok {
		return apiErr.ErrorCode()
	}
	return ""
}

func httpStatus(err error) int {
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return response.HTTPStatusCode()
	}
	return 0
}
