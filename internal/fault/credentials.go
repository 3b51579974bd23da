package fault

import "regexp"

var expiredCredentials = regexp.MustCompile(`ExpiredToken|RequestExpired|TokenRefreshRequired|failed to refresh cached credentials`)

// IfCredentialsExpired returns an error that says so if a message from AWS, kops or terraform does, and otherwise nil.
func IfCredentialsExpired(doing, message string) error {
	if !expiredCredentials.MatchString(message) {
		return nil
	}
	return New(Usage, "%s: the AWS credentials have expired", doing).WithFix("Renew them, for example with `aws sso login`.")
}
