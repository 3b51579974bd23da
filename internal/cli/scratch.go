package cli

import (
	"os"
	"path/filepath"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// checkScratch finds a full TMPDIR, which would otherwise show as a failure of kops or of the Kubernetes API.
func (in *invocation) checkScratch() error {
	const probeBytes = 1 << 20
	probe := filepath.Join(in.scratch, "probe")
	defer func() { _ = os.Remove(probe) }()
	if err := os.WriteFile(probe, make([]byte, probeBytes), 0o600); err != nil && !os.IsNotExist(err) {
		return fault.New(fault.Usage, "temporary files cannot be written: %w", err).WithFix("Free some space in %s, or set TMPDIR to another directory.", filepath.Dir(in.scratch))
	}
	return nil
}
