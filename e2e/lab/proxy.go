package lab

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
)

// tunnel is every child's HTTP and HTTPS proxy. It connects the cluster's own
// API addresses to the API server and refuses the rest, so nothing gets out.
func (l *Lab) tunnel(w http.ResponseWriter, r *http.Request) {
	host, port, _ := net.SplitHostPort(r.Host)
	reachable, known := l.fleet.route(host)
	if r.Method != http.MethodConnect || port != "443" || !known {
		l.debug.Printf("proxy: refused %s %s", r.Method, r.Host)
		http.Error(w, "the lab has no route to "+r.Host, http.StatusForbidden)
		return
	}
	if reachable == nil {
		http.Error(w, "the API server is down", http.StatusBadGateway)
		return
	}
	relay(reachable, w, l.apiAddress)
}

// relay answers a CONNECT request with one of our own addresses, for as long as reachable lasts.
func relay(reachable context.Context, w http.ResponseWriter, address string) {
	server, err := net.Dial("tcp", address)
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

	open, hangUp := context.WithCancel(reachable)
	defer hangUp()
	pump := func(to io.Writer, from io.Reader) {
		_, _ = io.Copy(to, from)
		hangUp()
	}
	go pump(server, buffered)
	go pump(client, server)
	<-open.Done()
}

// route tells whether host is an address of the API. If it answers now, the
// context lasts for as long as connections to it would.
func (f *fleet) route(host string) (reachable context.Context, known bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.account != nil && strings.HasPrefix(host, "api-") && slices.Contains(f.account.LoadBalancers, host) {
		reachable = f.lab.life
	}
	for _, m := range f.machines {
		if m.Address == host && m.up() && m.boot.role.servesAPI() && !f.lab.options.OutsideVPC {
			reachable = m.powered
		}
	}
	if !f.api.serving() {
		return nil, reachable != nil
	}
	return reachable, reachable != nil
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
