package kopsclient

import (
	"fmt"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// The first releases of kops that have these flags.
var (
	apiServerSince     = model.Version{Major: 1, Minor: 32, Patch: 1}
	useKubeconfigSince = model.Version{Major: 1, Minor: 34}
)

// Context is a context of the user's kubeconfig, in the forms that kops can take.
type Context struct {
	// Kubeconfig is a private file in which it has the cluster's name, which is the only one that kops looks for.
	Kubeconfig string
	// Server is its address, if the cluster's own certificate may be expected there.
	Server string
}

// useContext gives kops as much of a context as its release can take.
func (c *Client) useContext(context Context) {
	c.config.APIServer, c.config.UseKubeconfig = "", false
	if !c.version.Before(useKubeconfigSince) {
		c.config.UseKubeconfig, c.extraEnv = true, []string{"KUBECONFIG=" + context.Kubeconfig}
		return
	}
	address := "the API's usual address"
	if !c.version.Before(apiServerSince) && context.Server != "" {
		c.config.APIServer, address = context.Server, context.Server
	}
	c.config.Log.Warn(fmt.Sprintf("kops %s cannot use a kubeconfig, so it signs a certificate of its own, and reaches %s with that. All other requests go through --context.", c.release, address))
}
