package kube

import (
	"context"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Credentials yields a fresh way into the API each time that it is called.
type Credentials func(ctx context.Context) (*rest.Config, error)

// FromKubeconfigBytes uses a kubeconfig that mint makes.
func FromKubeconfigBytes(mint func(ctx context.Context) ([]byte, error)) Credentials {
	return func(ctx context.Context) (*rest.Config, error) {
		kubeconfig, err := mint(ctx)
		if err != nil {
			return nil, err
		}
		return clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	}
}

// FromUserKubeconfig uses the named context of the user's kubeconfig, which it only reads.
func FromUserKubeconfig(contextName, server string) Credentials {
	return func(context.Context) (*rest.Config, error) {
		kubeconfig, err := UserKubeconfig(contextName, server)
		if err != nil {
			return nil, err
		}
		config, err := clientcmd.NewNonInteractiveClientConfig(*kubeconfig.config, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
		if err != nil {
			return nil, fault.New(fault.Usage, "the kubeconfig's context %.80q is not usable: %w", contextName, err).
				WithFix("See what `kubectl --context %s version` says of it.", model.ShellQuote(contextName))
		}
		return config, nil
	}
}

// FromKubeconfigFile uses the current context of one file, which it only reads.
func FromKubeconfigFile(file string) Credentials {
	return func(context.Context) (*rest.Config, error) {
		// Unlike the deferred loader, this never falls back to the cluster that we may be running in.
		var config *rest.Config
		loaded, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: file}).Load()
		if err == nil {
			config, err = clientcmd.NewNonInteractiveClientConfig(*loaded, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
		}
		if err != nil {
			// A parser's error may quote the file, keys and all.
			return nil, fault.New(fault.Usage, "%s is not a kubeconfig with a usable current context", file).
				WithFix("See what `kubectl --kubeconfig %s version` says of it.", model.ShellQuote(file))
		}
		return config, nil
	}
}
