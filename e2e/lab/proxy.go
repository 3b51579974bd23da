package lab

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
)

// proxy is every child's HTTP and HTTPS proxy. It connects the cluster's own API addresses,
// and in a strict lab AWS's names, to servers of ours. It refuses the rest, so nothing gets out.
func (l *Lab) proxy(link *uplink) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		link.await(r.Context())
		host, port, _ := net.SplitHostPort(r.Host)
		to, known := l.fleet.route(host)
		if !known && l.options.Strict && isAWS(host) {
			to, known = &endpoint{l.awsTLSAddress, l.life}, true
		}
		switch {
		case r.Method != http.MethodConnect || port != "443" || !known:
			l.debug.Printf("proxy: refused %s %s", r.Method, r.Host)
			http.Error(w, "the lab has no route to "+r.Host, http.StatusForbidden)
		case to == nil:
			http.Error(w, "the API server is down", http.StatusBadGateway)
		default:
			l.relay(w, *to, link)
		}
	}
}

// relay answers a CONNECT request with one of our own addresses.
func (l *Lab) relay(w http.ResponseWriter, to endpoint, link *uplink) {
	server, err := l.dial(to)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer func() { _ = server.Close() }()
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer func() { _ = client.Close() }()
	if _, err := io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n"); err != nil {
		return
	}
	splice(to.open, link, server, struct {
		io.Reader
		io.Writer
	}{buffered, client})
}

// serveChecksum is the cluster's file repository. kops wants a checksum for each
// file that a node would download, and no node downloads anything.
func serveChecksum(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodHead && !strings.HasSuffix(r.URL.Path, ".sha256") && !strings.HasSuffix(r.URL.Path, ".sha256sum") {
		http.NotFound(w, r)
		return
	}
	_, _ = fmt.Fprintf(w, "%x\n", sha256.Sum256([]byte(r.URL.Path)))
}
