package lab

import (
	"net"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// servePortForward is the kubelet's end of a port-forward. Only the API servers' pods listen on anything.
func (l *Lab) servePortForward(w http.ResponseWriter, r *http.Request) {
	id, _ := strings.CutPrefix(r.PathValue("pod"), "kube-apiserver-")
	server := l.fleet.endpointOn(id)
	if server == nil {
		http.Error(w, "the pod's kubelet does not answer", http.StatusBadGateway)
		return
	}
	if _, err := httpstream.Handshake(r, w, []string{"portforward.k8s.io"}); err != nil {
		return // Handshake has replied.
	}
	connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replySent <-chan struct{}) error {
		go func() {
			<-replySent
			defer func() { _ = stream.Close() }()
			if stream.Headers().Get(corev1.StreamType) != corev1.StreamTypeData || stream.Headers().Get(corev1.PortHeader) != "443" {
				return
			}
			if target, err := net.Dial("tcp", server.address); err == nil {
				splice(server.open, nil, stream, target)
				_ = target.Close()
			}
		}()
		return nil
	})
	if connection == nil {
		return
	}
	select {
	case <-connection.CloseChan():
	case <-server.open.Done():
	}
	_ = connection.Close()
}
