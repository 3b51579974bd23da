package kube

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Webhooks lists the admission webhooks that fail closed and that a Service in the cluster answers for.
func (c *Client) Webhooks(ctx context.Context) ([]inspect.Webhook, error) {
	type validatingList = *admissionv1.ValidatingWebhookConfigurationList
	validating, err := gather(ctx, c, "validating webhooks", metav1.ListOptions{},
		func(api *connection) pageLister[validatingList] {
			return api.AdmissionregistrationV1().ValidatingWebhookConfigurations().List
		},
		func(hooks []inspect.Webhook, page validatingList) []inspect.Webhook {
			for _, configuration := range page.Items {
				for _, hook := range configuration.Webhooks {
					hooks = appendIfClosed(hooks, "validatingwebhookconfiguration", configuration.Name, hook)
				}
			}
			return hooks
		})
	if err != nil {
		return nil, err
	}
	type mutatingList = *admissionv1.MutatingWebhookConfigurationList
	mutating, err := gather(ctx, c, "mutating webhooks", metav1.ListOptions{},
		func(api *connection) pageLister[mutatingList] {
			return api.AdmissionregistrationV1().MutatingWebhookConfigurations().List
		},
		func(hooks []inspect.Webhook, page mutatingList) []inspect.Webhook {
			for _, configuration := range page.Items {
				for _, hook := range configuration.Webhooks {
					hooks = appendIfClosed(hooks, "mutatingwebhookconfiguration", configuration.Name, admissionv1.ValidatingWebhook{
						Name: hook.Name, ClientConfig: hook.ClientConfig, Rules: hook.Rules, FailurePolicy: hook.FailurePolicy,
						NamespaceSelector: hook.NamespaceSelector, ObjectSelector: hook.ObjectSelector, MatchConditions: hook.MatchConditions,
					})
				}
			}
			return hooks
		})
	if err != nil {
		return nil, err
	}

	hooks, backends := slices.Concat(validating, mutating), map[model.Ref][]inspect.Backend{}
	for n, hook := range hooks {
		if _, known := backends[hook.Service]; !known {
			if backends[hook.Service], err = c.backends(ctx, hook.Service); err != nil {
				return nil, err
			}
		}
		hooks[n].Backends = backends[hook.Service]
	}
	return hooks, nil
}

func appendIfClosed(hooks []inspect.Webhook, kind, configuration string, hook admissionv1.ValidatingWebhook) []inspect.Webhook {
	service := hook.ClientConfig.Service
	if service == nil || ptr.Deref(hook.FailurePolicy, admissionv1.Fail) != admissionv1.Fail {
		return hooks
	}
	// The API server fills in both selectors, so neither is ever absent.
	return append(hooks, inspect.Webhook{
		Kind: kind, Configuration: configuration, Name: hook.Name, Rules: hook.Rules, Conditional: len(hook.MatchConditions) > 0,
		Service:    model.Ref{Namespace: service.Namespace, Name: service.Name},
		Namespaces: selectorOrNothing(hook.NamespaceSelector), Objects: selectorOrNothing(hook.ObjectSelector),
	})
}

func (c *Client) backends(ctx context.Context, service model.Ref) ([]inspect.Backend, error) {
	backends, err := gather(ctx, c, "the endpoints of "+service.String(), metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name},
		func(api *connection) pageLister[*discoveryv1.EndpointSliceList] {
			return api.DiscoveryV1().EndpointSlices(service.Namespace).List
		},
		func(backends []inspect.Backend, page *discoveryv1.EndpointSliceList) []inspect.Backend {
			for _, slice := range page.Items {
				for _, endpoint := range slice.Endpoints {
					if ptr.Deref(endpoint.Conditions.Ready, true) {
						pod := ptr.Deref(endpoint.TargetRef, corev1.ObjectReference{}).Name
						backends = append(backends, inspect.Backend{Pod: pod, Node: ptr.Deref(endpoint.NodeName, "")})
					}
				}
			}
			return backends
		})
	if err != nil || len(backends) > 0 {
		return backends, err
	}
	err = c.do(ctx, "reading the Service "+service.String(), func(api *connection) error {
		found, err := api.CoreV1().Services(service.Namespace).Get(ctx, service.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		if err == nil && found.Spec.Type == corev1.ServiceTypeExternalName {
			backends = []inspect.Backend{{}}
		}
		return err
	})
	return backends, err
}
