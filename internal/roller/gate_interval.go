package roller

import (
	"context"
	"fmt"
	"time"
)

// intervalGate is the pause after each termination that the user has asked for.
func (r *roll) intervalGate(interval time.Duration) *gate {
	return &gate{what: "the interval", ask: func(context.Context) (string, error) {
		if time.Since(r.terminatedAt) < interval && (r.pause == nil || !r.hasMoreToBegin()) {
			return fmt.Sprintf("%s after each termination", interval), nil
		}
		return "", nil
	}}
}
