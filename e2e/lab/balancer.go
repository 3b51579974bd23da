package lab

import (
	"context"
	"net"
	"slices"
	"strings"
)

// An endpoint is where an API server listens. Connections to it last as long as open does.
type endpoint struct {
	address string
	open    context.Context
}

// endpointOf returns nil if the machine does not serve the API now.
func (f *fleet) endpointOf(m *machine) *endpoint {
	switch {
	case m == nil || !m.up() || !m.boot.role.servesAPI():
		return nil
	case f.lab.options.hasOwnServers():
		return m.server.endpoint
	case !f.api.serving():
		return nil
	}
	return &endpoint{f.lab.apiAddress, m.powered}
}

func (f *fleet) endpointOn(id string) *endpoint {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.endpointOf(f.find(id))
}

// serving names the instances that would pass a load balancer's health check.
func (f *fleet) serving() (ids []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.machines {
		isUp := m.up() && m.joined
		if m.boot.role.servesAPI() {
			isUp = f.endpointOf(m) != nil
		}
		if isUp || m.boot.role == Bastion {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// balance takes the API servers in turn. Like a load balancer, it turns to those that are not its targets only if it must.
func (f *fleet) balance() *endpoint {
	if !f.lab.options.hasOwnServers() {
		if !f.api.serving() {
			return nil
		}
		return &endpoint{f.lab.apiAddress, f.lab.life}
	}
	var targets, others []*endpoint
	for _, m := range f.machines {
		switch e := f.endpointOf(m); {
		case e == nil:
		case slices.Contains(f.account.Targets, m.ID):
			targets = append(targets, e)
		default:
			others = append(others, e)
		}
	}
	if len(targets) == 0 {
		targets = others
	}
	if len(targets) == 0 {
		return nil
	}
	f.connections++
	return targets[f.connections%len(targets)]
}

// route tells whether host is an address of the API, and where it leads if it answers now.
func (f *fleet) route(host string) (to *endpoint, known bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.account != nil && strings.HasPrefix(host, "api-") && slices.Contains(f.account.LoadBalancers, host) {
		return f.balance(), true
	}
	for _, m := range f.machines {
		if m.Address == host && m.up() && m.boot.role.servesAPI() && !f.lab.options.OutsideVPC {
			return f.endpointOf(m), true
		}
	}
	return nil, false
}

// serveBalancer is the address at which the controllers and the tests reach the machines' own API servers.
func (l *Lab) serveBalancer() error {
	listener, err := net.Listen("tcp", l.apiAddress)
	if err != nil {
		return err
	}
	l.balanceOn(listener)
	return nil
}

func (l *Lab) balanceOn(listener net.Listener) {
	l.onClose(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.forward(client)
		}
	}()
}

func (l *Lab) forward(client net.Conn) {
	defer func() { _ = client.Close() }()
	l.fleet.mu.Lock()
	to := l.fleet.balance()
	l.fleet.mu.Unlock()
	if to == nil {
		return
	}
	if server, err := l.dial(*to); err == nil {
		splice(to.open, nil, client, server)
		_ = server.Close()
	}
}

// dial reaches loopback, or else a real machine.
func (l *Lab) dial(to endpoint) (net.Conn, error) {
	if strings.HasPrefix(to.address, "127.") {
		return new(net.Dialer).DialContext(to.open, "tcp", to.address)
	}
	return l.vpc.Dial(to.open, "tcp", to.address)
}
