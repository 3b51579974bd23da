// Package host makes machines out of Linux namespaces and cgroups, on a network that has no way out.
// It adds no interface and no mount to the computer that it runs on, and knows nothing of Kubernetes.
package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	// Router is the network's own address, at which Listen serves the machines.
	Router = "172.21.0.1"
	// prefixLength makes one segment of kops's VPC, 172.20.0.0/16, and of the router's range.
	prefixLength = "/15"
)

// Check says why machines cannot be made here, if they cannot.
func Check() error {
	if os.Geteuid() != 0 {
		return errors.New("real nodes need root, to make namespaces and cgroups")
	}
	namespace, err := newNetworkNamespace()
	if err != nil {
		return fmt.Errorf("real nodes need Linux namespaces, which a container has only if it is privileged: %w", err)
	}
	_, err = ownCgroups()
	return errors.Join(err, namespace.Close())
}

// A Site is a network and the machines on it.
type Site struct {
	// system is the directory whose usr every machine boots from.
	system  string
	network *os.File
	cgroups *cgroups
}

// NewSite takes a directory of unpacked Debian packages. If this process dies before Close, scratch is deleted too.
func NewSite(system, scratch string) (*Site, error) {
	network, err := newNetworkNamespace()
	if err != nil {
		return nil, err
	}
	s := &Site{system: system, network: network}
	// The router tells nobody of a shorter way, so that a reply takes the path of its request.
	err = s.run(`
		echo 1 >/proc/sys/net/ipv4/ip_forward
		for each in all default; do echo 0 >/proc/sys/net/ipv4/conf/$each/send_redirects; done
		ip link add vpc type bridge
		ip link set vpc address 02:00:00:00:00:01 up
		ip link set lo up
		ip address add "$1" dev vpc`, Router+prefixLength)
	if err == nil {
		s.cgroups, err = newCgroups(scratch)
	}
	if err != nil {
		return nil, errors.Join(err, network.Close())
	}
	return s, nil
}

// Close ends the machines that are left, and returns when their cgroups are gone.
func (s *Site) Close() error { return errors.Join(s.cgroups.remove(), s.network.Close()) }

// Listen opens a port of the router.
func (s *Site) Listen(port string) (listener net.Listener, err error) {
	err = inNetwork(s.network, func() (err error) {
		listener, err = net.Listen("tcp4", net.JoinHostPort(Router, port))
		return err
	})
	return listener, err
}

// Dial connects from the router. The address must have an IP address, and not a name.
func (s *Site) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	return dialIn(ctx, s.network, address)
}

func dialIn(ctx context.Context, network *os.File, address string) (connection net.Conn, err error) {
	err = inNetwork(network, func() (err error) {
		connection, err = new(net.Dialer).DialContext(ctx, "tcp4", address)
		return err
	})
	return connection, err
}

// busybox needs no library, and its shell finds its other commands without a PATH.
func (s *Site) busybox() string { return filepath.Join(s.system, "usr", "bin", "busybox") }

// run runs a script in the router's namespace.
func (s *Site) run(script string, args ...string) error {
	return inNetwork(s.network, func() error {
		cmd := exec.Command(s.busybox(), append([]string{"sh", "-ec", script, "sh"}, args...)...)
		cmd.Env = []string{}
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("setting up the network: %w: %s", err, strings.TrimSpace(string(output)))
		}
		return nil
	})
}
