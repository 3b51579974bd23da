package cli

import (
	"errors"
	"io"
	"syscall"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// resultWriter is standard output. It keeps the first failed write for the exit code, and drops what follows.
type resultWriter struct {
	to  io.Writer
	err error
}

func (w *resultWriter) Write(p []byte) (int, error) {
	if w.err == nil {
		_, w.err = w.to.Write(p)
	}
	return len(p), nil
}

// failure is nil for a closed pipe: its reader, such as head, has all that it wants.
func (w *resultWriter) failure() error {
	if w.err == nil || errors.Is(w.err, syscall.EPIPE) {
		return nil
	}
	return fault.New(fault.Failed, "the result could not be written to standard output: %w", w.err).WithFix("Free some space, or send it to another place.")
}
