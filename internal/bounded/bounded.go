// Package bounded reads input whose size we do not control. Too much is an error, since a part could pass for the whole.
package bounded

import (
	"errors"
	"fmt"
	"io"
	"os"
)

// ErrTooLarge means that the input is over its limit.
var ErrTooLarge = errors.New("it is too large")

// Read reads all of a stream.
func Read(stream io.Reader, maxBytes int64) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(stream, maxBytes+1))
	if int64(len(content)) > maxBytes {
		return nil, fmt.Errorf("%w (over %d MiB)", ErrTooLarge, maxBytes>>20)
	}
	return content, err
}

// ReadFile reads all of a file. Its errors name the file.
func ReadFile(name string, maxBytes int64) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := Read(file, maxBytes)
	if errors.Is(err, ErrTooLarge) {
		err = fmt.Errorf("reading %s: %w", name, err)
	}
	return content, err
}
