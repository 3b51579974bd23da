package cli

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// outputFile checks a flag that names one before any time is spent. It must be none of the command's inputs.
func (r *reader) outputFile(flag string, inputs ...string) string {
	name := r.text(flag)
	if name == "" {
		return ""
	}
	r.existing(flag, filepath.Dir(name), true)
	info, err := os.Stat(name)
	isIt := func(input string) bool {
		source, err := os.Stat(input)
		return err == nil && os.SameFile(info, source)
	}
	if err == nil && (!info.Mode().IsRegular() || slices.ContainsFunc(append(inputs, r.text("config")), isIt)) {
		r.fail(flag, fault.New(fault.Usage, "--%s would replace %.200q, which this command reads, or which is not a regular file", flag, name).WithFix("Name a new file."))
	}
	return name
}

// replaceFile leaves either the whole file, which only its owner can read, or what was there before.
func replaceFile(name, content string) error {
	file, err := os.CreateTemp(filepath.Dir(name), "."+program+"-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.WriteString(content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), name)
}
