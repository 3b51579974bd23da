package model

import "time"

// Credentials say how long the user's way into AWS lasts. The zero value does not end, or renews itself.
type Credentials struct {
	// Temporary is set for session keys that nothing here can renew. Expires is zero if their end is not known.
	Temporary bool
	Expires   time.Time
}

// ExpiryMargin is the least time that credentials must have left for a pause or an update to begin.
const ExpiryMargin = 15 * time.Minute

// HowToRenew is the fix for credentials that end too soon.
const HowToRenew = "Get new keys, or use a profile that renews itself: role_arn, SSO, web identity or credential_process."

// EndWithin reports whether the credentials are known to expire within a duration.
func (c Credentials) EndWithin(duration time.Duration) bool {
	return !c.Expires.IsZero() && time.Until(c.Expires) < duration
}
