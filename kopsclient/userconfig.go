package kopsclient

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// ConfiguredStateStore reads the state store from kops's own configuration file. It is "" if none is set.
func ConfiguredStateStore() (string, error) {
	home := os.Getenv("HOME")
	if home == "" {
		return "", nil
	}
	for _, file := range []string{filepath.Join(home, ".kops.yaml"), filepath.Join(home, ".kops", "config")} {
		info, err := os.Stat(file)
		if err != nil {
			continue
		}
		// As in kops, the case of the key does not matter.
		var settings struct {
			StateStore string `json:"kops_state_store"`
		}
		const maxConfigBytes = 1 << 20
		var raw []byte
		if !info.Mode().IsRegular() || info.Size() > maxConfigBytes {
			err = fmt.Errorf("it is not a file of at most %d bytes", maxConfigBytes)
		} else if raw, err = os.ReadFile(file); err == nil {
			err = yaml.Unmarshal(raw, &settings)
		}
		if err != nil {
			return "", fault.New(fault.Usage, "%s cannot be read: %w", file, err).WithFix("Fix it, or pass --state.")
		}
		return strings.TrimSpace(settings.StateStore), nil
	}
	return "", nil
}
