// Package kube reads and changes a cluster through its Kubernetes API.
package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	requestTimeout = 30 * time.Second
	fieldManager   = "kops-safe-upgrade"
)

// Client talks to one cluster. It connects on first use, and gets new credentials when the API turns the old ones down.
type Client struct {
	cluster     string
	credentials Credentials
	verify      Verifier

	mu      sync.Mutex
	current *connection
	// allowed has what we have done without being forbidden to.
	allowed sync.Map
}

type connection struct {
	kubernetes.Interface
	dynamic dynamic.Interface
	config  *rest.Config
}

// New returns a client for the named cluster.
func New(cluster string, credentials Credentials) *Client {
	return &Client{cluster: cluster, credentials: credentials}
}

// A Verifier returns an error unless the Nodes are those of the cluster that we mean.
type Verifier func(ctx context.Context, nodes []model.Node) error

// NewVerified is New for credentials that may lead anywhere. Nothing else is sent over a connection until it is verified.
func NewVerified(cluster string, credentials Credentials, verify Verifier) *Client {
	return &Client{cluster: cluster, credentials: credentials, verify: verify}
}

func (c *Client) connect(ctx context.Context) (*connection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		return c.current, nil
	}
	config, err := c.credentials(ctx)
	if err != nil {
		return nil, err
	}
	// Fifty drains begin with some 1,500 evictions.
	config.Timeout, config.QPS, config.Burst = requestTimeout, 200, 400
	config.UserAgent, config.WarningHandler = fieldManager, rest.NoWarnings{}
	clientset, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	dynamicClient, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	api := &connection{Interface: clientset, dynamic: dynamicClient, config: config}
	if c.verify != nil {
		nodes, err := (&Client{credentials: c.credentials, current: api}).Nodes(ctx)
		if err == nil {
			err = c.verify(ctx, nodes)
		}
		if err != nil {
			return nil, err
		}
	}
	c.current = api
	return c.current, nil
}

func (c *Client) forget(stale *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == stale {
		c.current = nil
	}
}

// do runs requests, a second time with new credentials if the first were refused, and marks the errors that are worth a retry.
func (c *Client) do(ctx context.Context, doing string, requests func(*connection) error) error {
	for renewed := false; ; renewed = true {
		api, err := c.connect(ctx)
		if err != nil {
			return err
		}
		err = requests(api)
		// A new API server forbids everything until it has loaded the roles.
		_, wasAllowed := c.allowed.Load(doing)
		if !apierrors.IsForbidden(err) {
			c.allowed.Store(doing, true)
		}
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case apierrors.IsUnauthorized(err) && !renewed:
			c.forget(api)
		case isRetryable(err) || apierrors.IsForbidden(err) && wasAllowed:
			return fault.Transient(fmt.Errorf("%s: %w", doing, withoutPath(err)))
		default:
			return fmt.Errorf("%s: %w", doing, err)
		}
	}
}

// withoutPath names only the server that did not answer. A watch's whole URL fills three lines.
func withoutPath(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		if address, errURL := url.Parse(request.URL); errURL == nil {
			return fmt.Errorf("%s: %w", address.Host, request.Err)
		}
	}
	return err
}

// isRetryable holds for what happens while an API server is replaced: no answer at all, or one of a few refusals.
func isRetryable(err error) bool {
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return false
	}
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return true
	}
	return status.Status().Code >= 500 || apierrors.IsTooManyRequests(err) || apierrors.IsConflict(err) ||
		apierrors.IsResourceExpired(err)
}
