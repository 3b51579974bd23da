package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const addonLabel = "addon.kops.k8s.io/name"

// managerOf tells, from the marks that they leave, what would undo a change to an object.
func managerOf(object metav1.Object) model.Manager {
	labels := object.GetLabels()
	for _, flux := range []struct{ prefix, kind string }{{"kustomize", "kustomization"}, {"helm", "helmrelease"}} {
		if name := labels[flux.prefix+".toolkit.fluxcd.io/name"]; name != "" {
			namespace := cmp.Or(labels[flux.prefix+".toolkit.fluxcd.io/namespace"], "flux-system")
			return model.Manager{
				Name:    fmt.Sprintf("Flux (%s %s/%s)", flux.kind, namespace, name),
				Suspend: fmt.Sprintf("flux suspend %s %s -n %s", flux.kind, model.ShellQuote(name), model.ShellQuote(namespace)),
			}
		}
	}

	var lastWriter metav1.ManagedFieldsEntry
	app, _, _ := strings.Cut(object.GetAnnotations()["argocd.argoproj.io/tracking-id"], ":")
	app = cmp.Or(app, labels["argocd.argoproj.io/instance"])
	for _, entry := range object.GetManagedFields() {
		// Helm sets this label too, so it names an application only beside Argo CD's own writes.
		if strings.HasPrefix(entry.Manager, "argocd") {
			app = cmp.Or(app, labels["app.kubernetes.io/instance"])
		}
		if entry.Manager != fieldManager && entry.Subresource != "status" && !entry.Time.Before(lastWriter.Time) {
			lastWriter = entry
		}
	}
	switch {
	case app != "":
		// An application outside Argo CD's own namespace is tracked as namespace_name.
		app = strings.Replace(app, "_", "/", 1)
		return model.Manager{Name: "Argo CD (application " + app + ")", Application: app, Suspend: "argocd app set " + model.ShellQuote(app) + " --sync-policy none"}
	case lastWriter.Manager == "kops":
		return model.Manager{Name: "kops's addon manager"}
	case lastWriter.Manager != "":
		return model.Manager{Name: fmt.Sprintf("the client %q", lastWriter.Manager)}
	}
	return model.Manager{}
}

// SelfHealing says of Argo CD's applications in this cluster whether each undoes changes. It leaves out those that may
// ignore ours, and names each both with its namespace and without.
func (i Inspector) SelfHealing(ctx context.Context) (map[string]bool, error) {
	applications, _, err := i.client.listDynamic(ctx, schema.GroupVersionResource{Group: "argoproj.io", Version: "v1alpha1", Resource: "applications"})
	heals := map[string]bool{}
	for _, application := range applications {
		var spec struct {
			IgnoreDifferences []json.RawMessage
			SyncPolicy        struct {
				Automated struct {
					Enabled  *bool
					SelfHeal bool
				}
			}
		}
		encoded, encodeErr := json.Marshal(application.Object["spec"])
		if encodeErr != nil || json.Unmarshal(encoded, &spec) != nil {
			continue
		}
		automated := spec.SyncPolicy.Automated
		if on := automated.SelfHeal && ptr.Deref(automated.Enabled, true); !on || len(spec.IgnoreDifferences) == 0 {
			heals[application.GetName()], heals[refTo(&application).String()] = on, on
		}
	}
	return heals, err
}
