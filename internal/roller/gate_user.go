package roller

import (
	"cmp"
	"context"
	"time"
)

const (
	// askGatesEvery applies between drains. Each drain also has a question of its own.
	askGatesEvery = 10 * time.Second
	// DefaultGateTimeout is how long a closed gate is waited for.
	DefaultGateTimeout = 30 * time.Minute
)

// userGates is what --gate and --gate-query have said.
type userGates struct {
	question *task
	askedAt  time.Time
	reply    string
	// closed is the latest answer, to the question that was put at answeredFor.
	closed                  string
	answeredFor, answeredAt time.Time
	closedSince             time.Time
}

func (r *roll) askUserGates(ctx context.Context) {
	u := &r.userGates
	if u.question != nil {
		return
	}
	u.askedAt = time.Now()
	u.question = r.startTask(ctx, func(ctx context.Context) error {
		u.reply = r.Operator.Gates(ctx)
		return nil
	})
}

func (r *roll) collectGateAnswer() {
	u := &r.userGates
	if u.question == nil || !u.question.isDone() {
		return
	}
	wasShut := u.closed != ""
	u.question, u.closed, u.answeredFor, u.answeredAt = nil, u.reply, u.askedAt, time.Now()
	switch {
	case u.closed != "" && !wasShut:
		u.closedSince = time.Now()
		r.restartBake()
		r.Operator.GateClosed(u.closed)
	case u.closed == "" && wasShut:
		r.log.Info("Your gates are open again.")
	}
}

// userGate holds the roll while one of the user's gates is closed, and pauses it if that lasts.
func (r *roll) userGate() *gate {
	u, timeout := &r.userGates, cmp.Or(r.Options.GateTimeout.Duration, DefaultGateTimeout)
	return &gate{what: "your gates", byUser: true, ask: func(ctx context.Context) (string, error) {
		if r.Operator.Gates == nil || !r.hasMoreToBegin() {
			return "", nil
		}
		if time.Since(u.answeredAt) >= askGatesEvery {
			r.askUserGates(ctx)
		}
		switch {
		case u.answeredAt.IsZero():
			return "they are being checked", nil
		case u.closed != "" && u.question == nil && time.Since(u.closedSince) >= timeout:
			r.pause = GatePause(timeout, u.closed)
		}
		return u.closed, nil
	}}
}
