//go:build !linux

package host

import (
	"errors"
	"os"
	"syscall"
)

func newNetworkNamespace() (*os.File, error) { return nil, errors.ErrUnsupported }
func inNetwork(*os.File, func() error) error { return errors.ErrUnsupported }
func isolated() *syscall.SysProcAttr         { return nil }
