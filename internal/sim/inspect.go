package sim

import "github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"

func (p *Process) inspector() checks.Inspector { return nil }
