package cli

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/cloud"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/kopsclient"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/tfrunner"
)

// adminLifetime is short because the client gets a new certificate whenever it needs one.
const adminLifetime = time.Hour

// connection is the real world behind an upgrade.Service.
type connection struct {
	*invocation
	account *cloud.Account
	store   *kopsclient.Store
	service upgrade.Service
}

// open finds the cluster. It needs AWS credentials, and neither kops nor the Kubernetes API.
func (in *invocation) open(ctx context.Context) (*connection, error) {
	c, stateStore, err := in.openStore(ctx)
	if err != nil {
		return nil, err
	}
	return c, c.openCluster(ctx, stateStore, in.settings.cluster)
}

func (in *invocation) openStore(ctx context.Context) (*connection, *cloud.Bucket, error) {
	account, err := cloud.LoadAccount(ctx)
	if err != nil {
		return nil, nil, err
	}
	stateStore, err := account.OpenBucket(ctx, in.settings.stateStore)
	return &connection{invocation: in, account: account}, stateStore, err
}

func (c *connection) openCluster(ctx context.Context, stateStore *cloud.Bucket, name string) error {
	store, cluster, err := kopsclient.OpenStore(ctx, stateStore, name, c.openBucket)
	if err != nil {
		return err
	}
	c.store = store
	c.service = upgrade.Service{
		Cluster: cluster, Journal: state.NewStore(stateStore, cluster.Name), Connect: c.connect,
		Recommended: func(ctx context.Context) ([]model.Version, error) {
			return kopsclient.RecommendedVersions(ctx, cluster.Channel, c.openBucket)
		},
		Environment: kopsclient.RenderEnvironment,
		Holder:      fmt.Sprintf("%s (pid %d)", tfrunner.LockOwner(), os.Getpid()),
		Caller:      c.caller, Log: c.log, Redact: c.redact,
	}
	return nil
}

func (c *connection) openBucket(ctx context.Context, url string) (kopsclient.Bucket, error) {
	location, err := cloud.ParseLocation(url)
	if err != nil {
		return nil, err
	}
	return c.account.OpenBucket(ctx, location)
}

// awsClients are those that need no other program.
func (c *connection) awsClients(options state.Options) (clients steps.Clients, err error) {
	clients.Store, clients.Cloud = c.store, c.account.Fleet(c.service.Cluster)
	clients.Inspector.Cloud = c.account.Inspector(c.service.Cluster)
	if options.Mode != state.Direct {
		clients.Layout, err = c.settings.terraform.layout(options)
	}
	return clients, err
}

func (c *connection) connect(ctx context.Context, options state.Options) (steps.Clients, error) {
	clients, err := c.awsClients(options)
	if err != nil {
		return steps.Clients{}, err
	}
	if options.Mode != state.Direct {
		if options.Prune {
			return steps.Clients{}, fault.New(fault.Usage, "--prune has no meaning with terraform, whose plans hold the deletions").
				WithFix("Leave it out, and allow a deletion with --allow-change ADDRESS.")
		}
		if err := kopsclient.CheckRenderIsLocal(); err != nil {
			return steps.Clients{}, err
		}
	}
	if options.Mode == state.Terraform {
		if clients.Terraform, err = c.settings.terraform.runner(clients.Layout, options.Terraform, c.scratch, c.log); err != nil {
			return steps.Clients{}, err
		}
	}

	kops, err := c.kops(ctx, options)
	if err != nil {
		return steps.Clients{}, err
	}
	cluster := c.service.Cluster
	api := c.kubeClient(kops, options)
	watched := api.Watch(ctx)
	sh := &shell{connection: c, kops: kops, options: options}
	clients.Kops, clients.Kube, clients.Doctor = kops, api, c.doctor(watched.Snapshot(), api)
	clients.Hooks, clients.Gates = sh.hooks(), sh.gates(api)
	clients.Inspector = checks.Inspector{
		Kops: kops.Inspector(cluster, c.openBucket), Kube: api.Inspector(),
		Cloud: c.account.Inspector(cluster), Launch: c.account.Inspector(cluster), Mirrors: inspect.Mirrors{Client: http.DefaultClient},
		// A plan's role may not watch.
		Diagnose: func(ctx context.Context) ([]model.Finding, error) {
			bundle, err := c.doctor(api, api).Survey(ctx)
			return bundle.Findings, err
		},
	}
	clients.Inspector.Misfits = olderServer{c.invocation, clients.Inspector.Kops, api.Inspector()}.misfits
	clients.Restorer = c.account.Restorer(cluster)
	clients.Roller = steps.RollerClients{Cloud: c.account.Fleet(cluster), Kube: watched}
	return clients, nil
}

func (c *connection) kops(ctx context.Context, options state.Options) (*kopsclient.Client, error) {
	config := kopsclient.Config{
		Binary: c.settings.kops, Cluster: c.service.Cluster.Name, StateStore: c.settings.stateStore.String(), Store: c.store,
		APIServer: options.APIServer, UseKubeconfig: options.UseKubeconfig, Scratch: c.scratch, Log: c.log,
		LifecycleOverrides: options.LifecycleOverrides,
	}
	if options.Context != "" {
		kubeconfig, err := kube.UserKubeconfig(options.Context, options.APIServer)
		if err != nil {
			return nil, err
		}
		config.Context = &kopsclient.Context{Kubeconfig: filepath.Join(c.scratch, "kubeconfig")}
		// At an address with a public certificate, the load balancer ends TLS, and kops's certificate would not get through.
		if server, hasOwnCA := kubeconfig.Server(); hasOwnCA {
			config.Context.Server = server
		}
		if err := kubeconfig.Save(config.Context.Kubeconfig, config.Cluster); err != nil {
			return nil, err
		}
	}
	return kopsclient.New(ctx, config)
}

// contextOf names the user's kubeconfig context that reaches the cluster, or returns "" if kops signs a certificate for that.
func (c *connection) contextOf(options state.Options) string {
	if options.Context == "" && options.UseKubeconfig {
		return c.service.Cluster.Name
	}
	return options.Context
}

// kubeClient needs kops only if there is no context. The kubeconfig that kops makes trusts no CA but this cluster's.
func (c *connection) kubeClient(kops *kopsclient.Client, options state.Options) *kube.Client {
	cluster := c.service.Cluster
	if name := c.contextOf(options); name != "" {
		return kube.NewVerified(cluster.Name, kube.FromUserKubeconfig(name, options.APIServer), c.account.Fleet(cluster).VerifyNodes)
	}
	return kube.New(cluster.Name, kube.FromKubeconfigBytes(func(ctx context.Context) ([]byte, error) { return kops.AdminKubeconfig(ctx, adminLifetime) }))
}
