package roller

import (
	"context"
	"time"
)

// otherWritersGate stops the roll if someone else has changed what a new node would boot. It looks once a minute, and
// before each control-plane node.
func (r *roll) otherWritersGate() *gate {
	var checkedAt time.Time
	return &gate{ask: func(ctx context.Context) (string, error) {
		if time.Since(checkedAt) < time.Minute && (!r.ofServers || checkedAt.After(r.terminatedAt)) {
			return "", nil
		}
		if err := r.Run.CheckWriters(ctx); err != nil {
			return "", err
		}
		checkedAt = time.Now()
		return "", nil
	}}
}
