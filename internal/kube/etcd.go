package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	apiServerPort = "443"
	probeTimeout  = 10 * time.Second
)

// CheckEtcdOn has the API server on one node read from the named etcd clusters. It reaches that server through a
// port-forward, and so works from outside the VPC. If none can be had, the error is model.ErrNoPortForward.
func (c *Client) CheckEtcdOn(ctx context.Context, node string, etcdClusters []string) error {
	api, err := c.connect(ctx)
	if err != nil {
		return err
	}
	ctx, closeForward := context.WithCancel(ctx)
	defer closeForward()
	address, err := forwardPort(ctx, api, metav1.NamespaceSystem, model.KubeAPIServer+"-"+node, apiServerPort)
	if err != nil {
		// The load balancer may have sent it to a server that was on its way out.
		address, err = forwardPort(ctx, api, metav1.NamespaceSystem, model.KubeAPIServer+"-"+node, apiServerPort)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", model.ErrNoPortForward, err)
	}
	config := c.configAt(api, address)
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	return askOneServer(ctx, config, etcdClusters)
}

// EtcdHealthAt asks the one API server at an address about its members of main and events.
func (c *Client) EtcdHealthAt(ctx context.Context, address string) (model.EtcdHealth, error) {
	api, err := c.connect(ctx)
	if err != nil {
		return model.EtcdUnreachable, err
	}
	var answer apierrors.APIStatus
	switch err := askOneServer(ctx, c.configAt(api, net.JoinHostPort(address, apiServerPort)), nil); {
	case err == nil:
		return model.EtcdHealthy, nil
	case errors.As(err, &answer) && answer.Status().Code >= 500:
		return model.EtcdUnhealthy, nil
	}
	return model.EtcdUnreachable, ctx.Err()
}

// CheckEtcd asks whichever API server answers the cluster's address about its etcd members.
func (c *Client) CheckEtcd(ctx context.Context) error {
	return c.do(ctx, "asking about etcd", func(api *connection) error { return askAboutEtcd(ctx, api, nil) })
}

func (c *Client) configAt(api *connection, address string) *rest.Config {
	config := rest.CopyConfig(api.config)
	config.Host, config.ServerName, config.Timeout = "https://"+address, "api.internal."+c.cluster, probeTimeout
	return config
}

func askOneServer(ctx context.Context, config *rest.Config, etcdClusters []string) error {
	server, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err = askAboutEtcd(ctx, server, etcdClusters)
	// The address of a port-forward is new each time, and means nothing to the reader.
	if request, ok := errors.AsType[*url.Error](err); ok && request.Timeout() {
		return fmt.Errorf("no answer within %s", probeTimeout)
	}
	return err
}

// askAboutEtcd makes an API server read from main and events, and from leases if that is among the clusters.
// None of these reads is served from a cache, and a member answers only while it is part of a quorum.
func askAboutEtcd(ctx context.Context, api kubernetes.Interface, etcdClusters []string) error {
	if err := api.CoreV1().RESTClient().Get().AbsPath("/readyz/etcd").MaxRetries(0).Do(ctx).Error(); err != nil {
		return fmt.Errorf("reading from etcd main: %w", err)
	}
	if _, err := api.CoreV1().Events(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return fmt.Errorf("reading from etcd events: %w", err)
	}
	if !slices.Contains(etcdClusters, "leases") {
		return nil
	}
	_, err := api.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, model.KubeScheduler, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("reading from etcd leases: %w", err)
	}
	return nil
}
