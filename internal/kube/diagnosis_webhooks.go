package kube

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// DeadWebhooks returns the webhooks that would refuse a new pod because nothing stands behind their Service.
func (c *Client) DeadWebhooks(ctx context.Context) ([]model.DeadWebhook, error) {
	var hooks []model.DeadWebhook
	consider := func(configuration, name string, policy *admissionv1.FailurePolicyType, rules []admissionv1.RuleWithOperations, service *admissionv1.ServiceReference) {
		onPods := slices.ContainsFunc(rules, func(rule admissionv1.RuleWithOperations) bool {
			return slices.ContainsFunc(rule.Resources, func(resource string) bool { return resource == "pods" || resource == "*" || resource == "*/*" })
		})
		if onPods && service != nil && (policy == nil || *policy == admissionv1.Fail) {
			hooks = append(hooks, model.DeadWebhook{Configuration: configuration, Name: name, Namespace: service.Namespace, Service: service.Name})
		}
	}
	var dead []model.DeadWebhook
	err := c.do(ctx, "reading admission webhooks", func(api *connection) error {
		hooks, dead = nil, nil
		admission := api.AdmissionregistrationV1()
		err := eachPage(ctx, metav1.ListOptions{}, admission.MutatingWebhookConfigurations().List, func(page *admissionv1.MutatingWebhookConfigurationList) {
			for _, item := range page.Items {
				for _, hook := range item.Webhooks {
					consider("mutatingwebhookconfiguration/"+item.Name, hook.Name, hook.FailurePolicy, hook.Rules, hook.ClientConfig.Service)
				}
			}
		})
		if err != nil {
			return err
		}
		err = eachPage(ctx, metav1.ListOptions{}, admission.ValidatingWebhookConfigurations().List, func(page *admissionv1.ValidatingWebhookConfigurationList) {
			for _, item := range page.Items {
				for _, hook := range item.Webhooks {
					consider("validatingwebhookconfiguration/"+item.Name, hook.Name, hook.FailurePolicy, hook.Rules, hook.ClientConfig.Service)
				}
			}
		})
		if err != nil {
			return err
		}
		served := map[[2]string]bool{}
		for _, hook := range hooks {
			service := [2]string{hook.Namespace, hook.Service}
			if _, asked := served[service]; !asked {
				if served[service], err = api.isServiceServed(ctx, hook.Namespace, hook.Service); err != nil {
					return err
				}
			}
			if !served[service] {
				dead = append(dead, hook)
			}
		}
		return nil
	})
	return dead, err
}

func (api *connection) isServiceServed(ctx context.Context, namespace, service string) (served bool, err error) {
	options := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service}
	err = eachPage(ctx, options, api.DiscoveryV1().EndpointSlices(namespace).List, func(page *discoveryv1.EndpointSliceList) {
		for _, slice := range page.Items {
			served = served || slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return e.Conditions.Ready == nil || *e.Conditions.Ready })
		}
	})
	return served, err
}
