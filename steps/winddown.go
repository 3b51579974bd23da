package steps

import (
	"sync"
	"time"
)

// windDownFor bounds how long the other drains may go on once one is known to be blocked for good.
const windDownFor = 2 * time.Minute

// windDown lets diagnosis ask our roller to start nothing new, where it would otherwise cancel it.
type windDown struct {
	mu      sync.Mutex
	rolling bool
	cause   error
	since   time.Time
}

func (w *windDown) setRolling(rolling bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rolling, w.cause = rolling, nil
}

// request returns nil while the roller is winding down, and cause if there is no roller or its time is up.
func (w *windDown) request(cause error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cause == nil {
		w.cause, w.since = cause, time.Now()
	}
	if w.rolling && time.Since(w.since) < windDownFor {
		return nil
	}
	return cause
}

func (w *windDown) requested() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cause
}
