package lab

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const kubeletPort = "10250"

// startLogServer stands in for every kubelet's port. It is also the API server's
// only way out: it connects that port to itself, whatever the host, and refuses the rest.
func (l *Lab) startLogServer() error {
	certificate, err := tls.LoadX509KeyPair(l.path("run", "server.crt"), l.path("run", "server.key"))
	if err != nil {
		return err
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{certificate}})
	if err != nil {
		return err
	}
	l.logAddress = listener.Addr().String()
	kubelet := http.NewServeMux()
	kubelet.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", l.serveContainerLog)
	kubelet.HandleFunc("/portForward/{namespace}/{pod}", l.servePortForward)
	l.serveOn(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The API server puts the target in the request line, and not in the Host header.
		switch _, port, _ := net.SplitHostPort(r.RequestURI); {
		case r.Method != http.MethodConnect:
			kubelet.ServeHTTP(w, r)
		case port == kubeletPort:
			l.relay(w, endpoint{l.logAddress, l.life}, nil)
		default:
			http.Error(w, "the lab has no pod network", http.StatusForbidden)
		}
	}))
	return nil
}

func (l *Lab) serveContainerLog(w http.ResponseWriter, r *http.Request) {
	api := l.fleet.session()
	if api == nil {
		http.Error(w, errAPIDown.Error(), http.StatusServiceUnavailable)
		return
	}
	pod, err := api.pods.Pods(r.PathValue("namespace")).Get(r.PathValue("pod"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	container, log := r.PathValue("container"), ""
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == container && (status.State.Waiting == nil || status.LastTerminationState.Terminated != nil) {
			log = "Starting " + container
		}
	}
	reported := l.faults.reportedFor(pod.UID)
	switch isFaulty := reported.container == container; {
	case log == "":
		http.Error(w, fmt.Sprintf("container %q in pod %q is waiting to start", container, pod.Name), http.StatusBadRequest)
		return
	case r.FormValue("previous") == "true" && (!isFaulty || reported.kind != crashing):
		http.Error(w, fmt.Sprintf("previous terminated container %q in pod %q not found", container, pod.Name), http.StatusBadRequest)
		return
	case isFaulty && reported.kind == crashing:
		log = reported.log
	case isFaulty:
		log += "\n" + reported.log
	}
	lines := strings.Split(log, "\n")
	if tail, err := strconv.Atoi(r.FormValue("tailLines")); err == nil && tail >= 0 {
		lines = lines[max(0, len(lines)-tail):]
	}
	for _, line := range lines {
		_, _ = io.WriteString(w, line+"\n")
	}
}

// serveConsole answers EC2's GetConsoleOutput, for which moto has one fixed text.
func (f *fleet) serveConsole(w http.ResponseWriter, id string) bool {
	console, known := f.console(id)
	if known {
		_, _ = fmt.Fprintf(w, `<GetConsoleOutputResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">`+
			"<instanceId>%s</instanceId><timestamp>%s</timestamp><output>%s</output></GetConsoleOutputResponse>",
			id, time.Now().UTC().Format(time.RFC3339), base64.StdEncoding.EncodeToString([]byte(console)))
	}
	return known
}

func (f *fleet) console(id string) (text string, known bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// As on a stock image, it has what the user data prints. nodeup writes only to the journal.
	return "[    0.000000] Linux version 6.8.0-1021-aws\n" +
		"cloud-init[812]: == nodeup node config starting ==\n" +
		"cloud-init[812]: == Running nodeup ==\n" +
		"cloud-init[812]: == nodeup node config done ==\n", f.find(id) != nil
}
