package controlplane

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/programs"
)

// Start runs an API server, a controller manager and a scheduler as a control-plane group would.
//
// The last two start twice. The first time they have kops's flags, and are stopped as soon as they are up. Then they run
// with no rate limit, no election that a busy machine could lose, and only the controllers that a drain needs.
func (p *Plane) Start(ctx context.Context, set programs.Set, config Config) (found Findings, err error) {
	if config.Nodeup.ControlPlaneConfig == nil {
		return found, errors.New("kops rendered no control plane for " + config.Group.Name)
	}
	for _, start := range []func(context.Context, programs.Set, Config, *Findings) error{p.startAPIServer, p.startControllerManager, p.startScheduler} {
		if err := start(ctx, set, config, &found); err != nil {
			return found, err
		}
	}
	return found, nil
}

// startTwice first tries a program, and then runs it with the settings that it took, as adjust has changed them.
func (p *Plane) startTwice(ctx context.Context, l launch, config Config, found *Findings, adjust func([]setting) []setting) error {
	trial, accepted, err := p.startAnyway(ctx, l, config, found)
	if err != nil {
		return err
	}
	trial.stop()
	l.settings = override(adjust(accepted), map[string]string{"leader-elect": "false", "v": "0"})
	running, err := p.mustStart(ctx, l)
	if err == nil {
		p.running = append(p.running, running)
	}
	return err
}

func override(settings []setting, values map[string]string) []setting {
	for flag, value := range values {
		settings = append(withoutFlags(settings, flag), setting{flag: flag, values: []string{value}})
	}
	return settings
}

// serving is what the controller manager and the scheduler both need of ours.
func (p *Plane) serving(port string) (own map[string]string, kubeconfig string, err error) {
	kubeconfig, err = p.writeKubeconfig("kubeconfig", urlOf(p.api.port))
	return map[string]string{
		"bind-address": loopback, "secure-port": port, "tls-cert-file": p.certificate(), "tls-private-key-file": p.key(),
		"master": urlOf(p.api.port), "authentication-kubeconfig": kubeconfig, "authorization-kubeconfig": kubeconfig,
	}, kubeconfig, err
}

func (p *Plane) startControllerManager(ctx context.Context, set programs.Set, config Config, found *Findings) error {
	settings, err := flagSettings[v1alpha2.KubeControllerManagerConfig](&config.Nodeup.ControlPlaneConfig.KubeControllerManager)
	if err != nil {
		return err
	}
	command := func(port string, settings []setting) ([]string, error) {
		own, kubeconfig, err := p.serving(port)
		own["kubeconfig"], own["flex-volume-plugin-dir"] = kubeconfig, p.path("volume-plugins")
		own["root-ca-file"], own["service-account-private-key-file"] = p.certificate(), p.key()
		own["cluster-signing-cert-file"], own["cluster-signing-key-file"] = p.certificate(), p.key()
		return withOwn(settings, own), errors.Join(err, p.releaseLease(ctx, model.KubeControllerManager))
	}
	// It answers at once, but lists its controllers only when all of them have started.
	l := launch{Program: set[model.KubeControllerManager], settings: settings, command: command, healthPath: "/healthz?verbose", healthy: "replicaset"}
	return p.startTwice(ctx, l, config, found, func(accepted []setting) []setting {
		return override(accepted, map[string]string{
			"controllers":                     "daemonset,disruption,replicaset,resourcequota,statefulset",
			"use-service-account-credentials": "false", "kube-api-qps": "5000", "kube-api-burst": "5000",
		})
	})
}

// releaseLease spares a program the wait for the lease of one that we have stopped.
func (p *Plane) releaseLease(ctx context.Context, name string) error {
	client, err := coordinationv1.NewForConfig(p.REST())
	if err == nil {
		err = client.Leases(metav1.NamespaceSystem).Delete(ctx, name, metav1.DeleteOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
