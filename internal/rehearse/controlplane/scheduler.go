package controlplane

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/programs"
)

// A cluster can have an object of schedulerKind beside its spec, which kops puts into schedulerFile.
const schedulerKind, schedulerFile = "KubeSchedulerConfiguration", "/var/lib/kube-scheduler/config.yaml"

func (p *Plane) startScheduler(ctx context.Context, set programs.Set, config Config, found *Findings) error {
	fromFlags, errFlags := flagSettings[v1alpha2.KubeSchedulerConfig](&config.Nodeup.ControlPlaneConfig.KubeScheduler)
	fromFile, errFile := schedulerEntries(config, found)
	if err := errors.Join(errFlags, errFile); err != nil {
		return err
	}
	command := func(port string, settings []setting) ([]string, error) {
		own, kubeconfig, errServing := p.serving(port)
		file, errFile := p.writeConfiguration("scheduler.yaml", slices.Concat(
			[]setting{entry("kubescheduler.config.k8s.io/v1", "apiVersion"), entry(schedulerKind, "kind")},
			settings, []setting{entry(kubeconfig, "clientConnection", "kubeconfig")}))
		own["config"] = file
		return withOwn(settings, own), errors.Join(errServing, errFile)
	}
	l := launch{Program: set[model.KubeScheduler], settings: slices.Concat(fromFlags, fromFile), command: command, healthPath: "/healthz"}
	return p.startTwice(ctx, l, config, found, func(accepted []setting) []setting {
		return append(accepted, entry(int64(5000), "clientConnection", "qps"), entry(int64(5000), "clientConnection", "burst"),
			// A pod that is tried again late would look like one that has nowhere to go.
			entry(int64(1), "podInitialBackoffSeconds"), entry(int64(1), "podMaxBackoffSeconds"))
	})
}

func schedulerEntries(config Config, found *Findings) (settings []setting, err error) {
	content, _ := config.fileAsset(schedulerFile)
	var file unstructured.Unstructured
	if err := yaml.Unmarshal([]byte(content), &file.Object); err != nil {
		return nil, fmt.Errorf("reading the KubeSchedulerConfiguration: %w", err)
	}
	for _, key := range inspect.SortedKeys(file.Object) {
		if key == "extenders" {
			found.note("The scheduler's extenders were left out.")
			continue
		}
		settings = append(settings, setting{field: schedulerKind + "." + key, entry: []string{key}, content: file.Object[key]})
	}
	return settings, nil
}

func entry(content any, path ...string) setting { return setting{entry: path, content: content} }

// writeConfiguration returns the path of a file with the settings' entries. Of two for one place, the later counts.
func (p *Plane) writeConfiguration(name string, settings []setting) (string, error) {
	var file unstructured.Unstructured
	file.Object = file.UnstructuredContent()
	for _, s := range settings {
		if len(s.entry) == 0 {
			continue
		}
		if err := unstructured.SetNestedField(file.Object, s.content, s.entry...); err != nil {
			return "", err
		}
	}
	content, err := yaml.Marshal(file.Object)
	if err != nil {
		return "", err
	}
	return p.write(name, string(content))
}
