// Package fault sorts errors by what the operator should do about them.
package fault

import (
	"errors"
	"fmt"
	"time"
)

// Kind says how a command ended. Its value is the process's exit code.
type Kind int

// The ways in which a command can end, other than success.
const (
	Failed      Kind = 1
	Usage       Kind = 2
	Blocked     Kind = 3
	Locked      Kind = 4
	Waiting     Kind = 5
	Interrupted Kind = 130
)

// Error is an error with a kind and a remedy.
type Error struct {
	Kind Kind
	Err  error
	// Fix is one sentence, with the command to run where there is one.
	Fix string
}

// New formats an error as fmt.Errorf does.
func New(kind Kind, format string, args ...any) *Error {
	return &Error{Kind: kind, Err: fmt.Errorf(format, args...)}
}

// WithFix sets the remedy.
func (e *Error) WithFix(format string, args ...any) *Error {
	e.Fix = fmt.Sprintf(format, args...)
	return e
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// KindOf returns the outermost kind in err's chain, or Failed if there is none.
func KindOf(err error) Kind {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return Failed
}

// FixOf returns the outermost remedy in err's chain.
func FixOf(err error) string {
	for {
		e, ok := errors.AsType[*Error](err)
		if !ok {
			return ""
		}
		if e.Fix != "" {
			return e.Fix
		}
		err = e.Err
	}
}

// As gives err another kind, and keeps its text and remedy.
func As(kind Kind, err error) error {
	return &Error{Kind: kind, Err: err}
}

// OutageTimeout is the least time for which a run waits out retryable errors, however short its own timeouts are.
const OutageTimeout = 15 * time.Minute

type marked struct {
	error
	transient bool
}

func (m marked) Transient() bool { return m.transient }
func (m marked) Unwrap() error   { return m.error }

// Transient marks an error as worth another try.
func Transient(err error) error { return marked{err, true} }

// Permanent overrides a Transient mark, once the tries are used up.
func Permanent(err error) error { return marked{err, false} }

// IsTransient reports whether err is known to be worth another try.
func IsTransient(err error) bool {
	m, ok := errors.AsType[marked](err)
	return ok && m.transient
}
