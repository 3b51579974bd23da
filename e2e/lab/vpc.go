package lab

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab/host"
)

// The ports of the router. Port 443 is the API's load balancer.
const registryPort, awsPort, storePort = "5000", "5001", "5002"

// programsTool holds the programs that are built from this module, and not installed.
const programsTool tool = "programs"

// buildPrograms costs little where they are up to date.
var buildPrograms = sync.OnceValue(func() error {
	const commands = "github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/cmd/"
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", programsTool.path("bin")+"/",
		commands+"standin", commands+"etcd-manager", commands+"etcd-manager-ctl", "k8s.io/kops/cmd/kube-apiserver-healthcheck")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the programs of real nodes, which needs the repository: %w\n%s", err, output)
	}
	return nil
})

// A vpc is the network of real machines, and all that they can reach.
type vpc struct {
	*host.Site
	registry *registry
	// booted counts the machines, to give each a range for its pods.
	booted atomic.Int32
}

func (l *Lab) openVPC() error {
	if err := buildPrograms(); err != nil {
		return err
	}
	if err := os.Symlink(programsTool.program("etcd-manager-ctl"), l.binDir(l.options.KopsVersion)+"/etcd-manager-ctl"); err != nil {
		return err
	}
	site, err := host.NewSite(nodeTool.path("root"), l.Dir)
	if err != nil {
		return err
	}
	l.onClose(func() {
		if err := site.Close(); err != nil {
			l.debug.Printf("removing the machines: %v", err)
		}
	})
	l.vpc = &vpc{Site: site, registry: newRegistry()}

	// What the control plane keeps in S3 is none of the writes that the gateway records.
	store := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: l.motoAddress})
	store.Transport, store.ErrorLog = loopbackTransport, l.debug
	for port, handler := range map[string]http.Handler{registryPort: l.vpc.registry, awsPort: l.gateway, storePort: store} {
		listener, err := site.Listen(port)
		if err != nil {
			return err
		}
		l.serveOn(listener, handler)
	}
	listener, err := site.Listen("443")
	if err == nil {
		l.balanceOn(listener)
	}
	return err
}

func routerURL(port string) string { return "http://" + net.JoinHostPort(host.Router, port) }

// awsEnv is for a container that calls AWS. It would otherwise ask the metadata service.
func awsEnv(port string) []string {
	return []string{
		"AWS_EC2_METADATA_DISABLED=true", "AWS_REGION=" + Region, "AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey,
		"AWS_ENDPOINT_URL=" + routerURL(port), "S3_ENDPOINT=" + routerURL(port), "S3_ACCESS_KEY_ID=" + accessKey, "S3_SECRET_ACCESS_KEY=" + secretKey,
	}
}
