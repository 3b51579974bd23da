package cli

import (
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/kopsclient"
)

func (c *connection) inspector(*kopsclient.Client, *kube.Client) checks.Inspector { return nil }
