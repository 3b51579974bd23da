package host

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

//go:embed boot.sh
var bootScript string

// A Spec describes a machine. Its disk is in memory, and ends with it.
type Spec struct {
	// Name is its hostname, and is unique in the site.
	Name string
	// Addresses are its own. The last one decides its MAC address, so it can move to another machine at once.
	Addresses []string
	// Routed is a range that the router sends to its first address.
	Routed string
	// Files is a directory that is copied to its root. It must have a program named start, which is run once.
	Files string
	// ReadOnly and Writable are directories of ours, by the place at which the machine sees them.
	ReadOnly, Writable map[string]string
	Console            io.Writer
}

// A Machine is a set of namespaces, with cgroups of its own.
type Machine struct {
	init    *exec.Cmd
	network *os.File
	site    *Site
	// port is the router's end of its cable.
	port string
}

// Start boots a machine, which runs until ctx ends.
func (s *Site) Start(ctx context.Context, spec Spec) (*Machine, error) {
	network, err := newNetworkNamespace()
	if err != nil {
		return nil, err
	}
	// An interface's name has at most 15 characters.
	m := &Machine{network: network, site: s, port: spec.Name[max(0, len(spec.Name)-15):]}
	if err := m.start(ctx, spec); err != nil {
		return nil, errors.Join(fmt.Errorf("starting %s: %w", spec.Name, err), network.Close())
	}
	return m, nil
}

func (m *Machine) start(ctx context.Context, spec Spec) error {
	s := m.site
	err := s.run(`
		"$1/usr/lib64"/ld-linux-* --library-path "$(echo "$1"/usr/lib/*-linux-gnu)" "$1/usr/bin/ip" link add "$2" master vpc up type veth peer name eth0 netns "$3"
		ip route replace "$4" via "$5"`,
		s.system, m.port, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), m.network.Fd()), spec.Routed, spec.Addresses[0])
	if err != nil {
		return err
	}
	var mounts, hierarchies []string
	for inside, outside := range spec.ReadOnly {
		mounts = append(mounts, "ro", outside, inside)
	}
	for inside, outside := range spec.Writable {
		mounts = append(mounts, "rw", outside, inside)
	}
	for controllers, dir := range s.cgroups.dirs {
		hierarchies = append(hierarchies, controllers+":"+filepath.Join(dir, spec.Name))
	}
	mac := net.HardwareAddr(append([]byte{2, 0}, net.ParseIP(spec.Addresses[len(spec.Addresses)-1]).To4()...))

	m.init = exec.CommandContext(ctx, s.busybox(), append([]string{"sh", "-ec", bootScript, "boot"}, mounts...)...)
	m.init.Env = []string{
		"name=" + spec.Name, "system=" + s.system, "files=" + spec.Files, "cgroups=" + strings.Join(hierarchies, " "),
		"mac=" + mac.String(), "addresses=" + strings.Join(spec.Addresses, " "), "prefix=" + prefixLength, "router=" + Router,
	}
	m.init.Stdout, m.init.Stderr, m.init.SysProcAttr = spec.Console, spec.Console, isolated()
	// The machine ends when this pipe does, which also happens if we are killed.
	if _, err := m.init.StdinPipe(); err != nil {
		return err
	}
	return inNetwork(m.network, m.init.Start)
}

// Wait returns when every process of the machine has ended.
func (m *Machine) Wait() error {
	ended := m.init.Wait()
	// Connections that are closing keep its namespace for a while, and it would go on answering at its addresses.
	return errors.Join(ended, m.site.run(`ip link delete "$1"`, m.port), m.network.Close())
}

// Dial connects from the machine, as a process on it would.
func (m *Machine) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	return dialIn(ctx, m.network, address)
}

// Run runs a script on the machine as root, and returns all that it printed.
func (m *Machine) Run(ctx context.Context, script string) (string, error) {
	cmd := exec.CommandContext(ctx, m.site.busybox(), "nsenter", "-t", strconv.Itoa(m.init.Process.Pid), "-m", "-u", "-i", "-n", "-p", "-r", "-w", "/usr/bin/dash", "-ec", script)
	cmd.Env = []string{"PATH=/local/bin:/usr/sbin:/usr/bin:/busybox"}
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", script, err, output)
	}
	return string(output), err
}
