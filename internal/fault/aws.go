package fault

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// kops and terraform pass on AWS's errors as text, in the words of AWS's SDK.
var (
	expiredToken   = regexp.MustCompile(`ExpiredToken|RequestExpired|TokenRefreshRequired`)
	awsUnavailable = regexp.MustCompile(`request send failed|StatusCode: 5\d\d|Throttling|RequestLimitExceeded|SlowDown`)
	denial         = regexp.MustCompile(`(?:operation error ([^,]+), .*)?\b((?:AccessDenied|UnauthorizedOperation|AuthorizationError)\w*(?:: .*)?)`)
	// This is a kilobyte that only AWS can read.
	encodedMessage = regexp.MustCompile(` ?Encoded authorization failure message: \S*`)
)

// ErrExpired means that AWS no longer takes the credentials that a call was made with.
var ErrExpired = errors.New("the AWS credentials have expired")

// SaysExpired reports whether a message from AWS is about credentials that have expired.
func SaysExpired(message string) bool { return expiredToken.MatchString(message) }

// Expired is the error for credentials that have expired.
func Expired(doing string) error {
	return New(Usage, "%s: %w", doing, ErrExpired).WithFix("Renew them, for example with `aws sso login`.")
}

// ReadableDenial is AWS's message without the part that is encoded.
func ReadableDenial(message string) string { return encodedMessage.ReplaceAllString(message, "") }

// IfDenied returns an error in AWS's own words if a message holds a denial, and otherwise nil.
func IfDenied(doing, message string) error {
	match := denial.FindStringSubmatch(ReadableDenial(message))
	if match == nil {
		return nil
	}
	// S3 may leave the action out of its message.
	words := strings.TrimSpace(match[2])
	if match[1] != "" {
		words = match[1] + ": " + words
	}
	return New(Usage, "%s: AWS denies access: %.600s", doing, words).WithFix("Use credentials with the permissions in docs/permissions.md.")
}

// IfRetryable returns a transient error if a child's message says that it could not get through to AWS, and otherwise nil.
// That includes an expired session: the next child starts a new one, and if none can be had, our own next call says so.
func IfRetryable(doing, message string) error {
	switch {
	case SaysExpired(message):
		return Transient(Expired(doing))
	case awsUnavailable.MatchString(message):
		return Transient(fmt.Errorf("%s: %.2000s", doing, message))
	}
	return nil
}
