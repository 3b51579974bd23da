package cli

import (
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

func (c *connection) rollerClients(api *kube.Client) steps.RollerClients {
	return steps.RollerClients{Cloud: c.account.Roller(c.service.Cluster), Kube: api.Roller()}
}
