package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// APIServiceAddress is the address at which pods reach the API server.
func (c *Client) APIServiceAddress(ctx context.Context) (string, error) {
	return c.serviceAddress(ctx, metav1.NamespaceDefault, "kubernetes")
}

func (c *Client) serviceAddress(ctx context.Context, namespace, name string) (address string, err error) {
	err = c.do(ctx, "reading the "+name+" Service", func(api *connection) error {
		service, err := api.CoreV1().Services(namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			address = service.Spec.ClusterIP
		}
		return err
	})
	return address, err
}
