package kopsclient

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// pinnedTo hands use a client whose updates give workers the kubelet of version.
//
// kops has no flag for that. Its skew guard gives workers the oldest kubelet among the control-plane Nodes that its
// kubeconfig leads to, and gives them the new one if it cannot list those. Answering that one request ourselves,
// on loopback, means that the guard cannot fail open, and that no credential is written to disk for it.
func (c *Client) pinnedTo(version model.Version, use func(*Client) error) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("listening for kops's skew guard: %w", err)
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		reply.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(reply, `{"kind":"NodeList","apiVersion":"v1","items":[{"status":{"nodeInfo":{"kubeletVersion":"v%s"}}}]}`, version)
	})}
	go func() { _ = server.Serve(listener) }()
	defer func() { _ = server.Close() }()

	dir, err := os.MkdirTemp(c.config.Scratch, "pin-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	name, file := c.config.Cluster, dir+"/kubeconfig"
	err = clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{name: {Server: "http://" + listener.Addr().String()}},
		Contexts: map[string]*clientcmdapi.Context{name: {Cluster: name}},
	}, file)
	if err != nil {
		return err
	}
	pinned := *c
	pinned.extraEnv = []string{"KUBECONFIG=" + file}
	return use(&pinned)
}
