package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"
)

// forwardPort returns a loopback address that leads to a pod's port until ctx ends.
func forwardPort(ctx context.Context, api *connection, namespace, pod, port string) (string, error) {
	target := api.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(pod).SubResource("portforward").URL()
	target.RawQuery = ""
	transport, upgrader, err := spdy.RoundTripperFor(api.config)
	if err != nil {
		return "", err
	}
	overWebsocket, err := portforward.NewSPDYOverWebsocketDialerForStreamingWithLogger(klog.Logger{}, target, api.config)
	if err != nil {
		return "", err
	}
	// As for kubectl, many proxies pass only the first, and an API server before 1.31 knows only the second.
	dialer := portforward.NewFallbackDialerForStreaming(overWebsocket, spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, target),
		func(err error) bool { return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err) })

	ready, ended := make(chan struct{}), make(chan error, 1)
	forwarder, err := portforward.NewOnAddressesForStreamingWithContext(ctx, dialer, []string{"127.0.0.1"}, []string{"0:" + port}, ready, io.Discard, io.Discard)
	if err != nil {
		return "", err
	}
	go func() { ended <- forwarder.ForwardPorts() }()
	select {
	case <-ready:
	case err := <-ended:
		return "", cmp.Or(err, errors.New("it closed at once"))
	case <-ctx.Done():
		return "", ctx.Err()
	case <-time.After(probeTimeout):
		return "", fmt.Errorf("no answer within %s", probeTimeout)
	}
	ports, err := forwarder.GetPorts()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("127.0.0.1:%d", ports[0].Local), nil
}
