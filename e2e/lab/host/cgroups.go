package host

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const cgroupMounts = "/sys/fs/cgroup"

// ownCgroups has this process's cgroup in each hierarchy, by the hierarchy's controllers, such as "cpu,cpuacct".
func ownCgroups() (map[string]string, error) {
	content, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	own := map[string]string{}
	for line := range strings.Lines(string(content)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); fields[1] != "" {
			own[fields[1]] = filepath.Join(cgroupMounts, strings.TrimPrefix(fields[1], "name="), fields[2])
		}
	}
	if own["memory"] == "" {
		return nil, errors.New("real nodes need cgroup v1, and this machine has only v2: boot it with systemd.unified_cgroup_hierarchy=0")
	}
	return own, nil
}

// cgroups are those of a site: a child of ours in each hierarchy.
type cgroups struct {
	dirs map[string]string
	// A cgroup outlives its processes. The janitor removes ours when its input ends, which also happens if we are killed.
	janitor *exec.Cmd
	input   io.WriteCloser
}

const janitorScript = `
scratch=$1; shift
read closed
for dir; do
	while [ -d "$dir" ]; do
		find "$dir" -name cgroup.procs -exec cat {} + | xargs -r kill -s KILL
		find "$dir" -depth -type d -exec rmdir {} + || sleep 0.2
	done
done
[ "$closed" ] || rm -rf "$scratch"`

func newCgroups(scratch string) (*cgroups, error) {
	dirs, err := ownCgroups()
	if err != nil {
		return nil, err
	}
	name, args := "kops-lab-"+rand.Text(), []string{"-c", janitorScript, "janitor", scratch}
	for controllers, own := range dirs {
		dirs[controllers] = filepath.Join(own, name)
		args = append(args, dirs[controllers])
	}
	c := &cgroups{dirs: dirs, janitor: exec.Command("/bin/sh", args...)}
	c.janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if c.input, err = c.janitor.StdinPipe(); err != nil {
		return nil, err
	}
	if err := c.janitor.Start(); err != nil {
		return nil, err
	}
	for controllers, dir := range dirs {
		if err := makeCgroup(dir, strings.Split(controllers, ",")); err != nil {
			return nil, errors.Join(fmt.Errorf("making a cgroup: %w", err), c.remove())
		}
	}
	return c, nil
}

func makeCgroup(dir string, controllers []string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	set := func(name string, value []byte) error { return os.WriteFile(filepath.Join(dir, name), value, 0o644) }
	// By default all the machines together would weigh as much as one busy process.
	if slices.Contains(controllers, "cpu") {
		if err := set("cpu.shares", []byte("8192")); err != nil {
			return err
		}
	}
	if !slices.Contains(controllers, "cpuset") {
		return nil
	}
	// A cpuset begins with no processor and no memory.
	cpus, errCPUs := os.ReadFile(filepath.Join(dir, "..", "cpuset.cpus"))
	mems, errMems := os.ReadFile(filepath.Join(dir, "..", "cpuset.mems"))
	return errors.Join(errCPUs, errMems, set("cpuset.cpus", cpus), set("cpuset.mems", mems), set("cgroup.clone_children", []byte("1")))
}

func (c *cgroups) remove() error {
	_, err := io.WriteString(c.input, "closed\n")
	return errors.Join(err, c.input.Close(), c.janitor.Wait())
}
