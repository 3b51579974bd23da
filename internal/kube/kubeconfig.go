package kube

import (
	"errors"
	"fmt"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// ownEntries names what we add to a copy of the user's kubeconfig.
const ownEntries = "kops-safe-upgrade"

// Kubeconfig is a private copy, for a child. Its current context is the cluster's.
type Kubeconfig struct{ config *clientcmdapi.Config }

func userKubeconfigRules() *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	// These would move the user's files.
	rules.MigrationRules = nil
	return rules
}

// UserKubeconfig is the user's, with one of its contexts as the current one, and at another server if one is given.
func UserKubeconfig(context, server string) (Kubeconfig, error) {
	const fix = "`kubectl config get-contexts` lists the contexts. Name one with --context; or, to have kops sign a certificate, pass --context= --use-kubeconfig=false."
	config, err := userKubeconfigRules().Load()
	if err != nil {
		// A parser's error may quote the file, keys and all.
		return Kubeconfig{}, fault.New(fault.Usage, "the kubeconfig cannot be read, and is needed for its context %.80q", context).WithFix("See what `kubectl config view` says of it.")
	}
	if config.Contexts[context] == nil {
		return Kubeconfig{}, fault.New(fault.Usage, "the kubeconfig has no context %.80q", context).WithFix(fix)
	}
	k := Kubeconfig{config}
	if err := k.makeCurrent(config, context, server); err != nil {
		return Kubeconfig{}, fault.New(fault.Usage, "the kubeconfig's context %.80q is not usable: %w", context, err).WithFix(fix)
	}
	return k, nil
}

// WithUserContexts adds the user's contexts, if they can be read, to a kubeconfig that kops has made. A hook may name one.
func WithUserContexts(minted []byte) (Kubeconfig, error) {
	own, err := clientcmd.Load(minted)
	if err != nil {
		return Kubeconfig{}, errors.New("the kubeconfig that kops has made cannot be read")
	}
	// It returns what it could read, with an error for the rest.
	config, _ := userKubeconfigRules().Load()
	if config == nil {
		config = clientcmdapi.NewConfig()
	}
	k := Kubeconfig{config}
	return k, k.makeCurrent(own, own.CurrentContext, "")
}

func (k Kubeconfig) makeCurrent(from *clientcmdapi.Config, name, server string) error {
	context := from.Contexts[name]
	if context == nil || from.Clusters[context.Cluster] == nil {
		return fmt.Errorf("it names no cluster that is defined")
	}
	cluster := from.Clusters[context.Cluster].DeepCopy()
	if server != "" {
		cluster.Server = server
	}
	own := &clientcmdapi.Context{Cluster: ownEntries, Namespace: context.Namespace}
	if user := from.AuthInfos[context.AuthInfo]; user != nil {
		own.AuthInfo, k.config.AuthInfos[ownEntries] = ownEntries, user
	}
	k.config.Clusters[ownEntries], k.config.Contexts[ownEntries], k.config.CurrentContext = cluster, own, ownEntries
	return nil
}

// Server is the address of the current context. It has its own CA if that is not a public certificate's.
func (k Kubeconfig) Server() (address string, hasOwnCA bool) {
	cluster := k.config.Clusters[ownEntries]
	return cluster.Server, cluster.CertificateAuthority != "" || len(cluster.CertificateAuthorityData) > 0
}

// Save writes a file that only its owner can read. The current context also goes by alias, unless that is empty.
func (k Kubeconfig) Save(file, alias string) error {
	config := k.config.DeepCopy()
	if alias != "" {
		config.Contexts[alias], config.CurrentContext = config.Contexts[ownEntries], alias
	}
	return clientcmd.WriteToFile(*config, file)
}
