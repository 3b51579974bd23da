//go:build e2e

package e2e

import (
	"bufio"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// hostSettings are what a kubelet, kube-proxy and a network plugin would change, if they could.
func hostSettings(t *testing.T) (values []string) {
	for _, name := range []string{
		"sys/vm/overcommit_memory", "sys/kernel/panic", "sys/kernel/panic_on_oops", "sys/net/ipv4/ip_forward", "sys/net/netfilter/nf_conntrack_max", "mounts", "net/route",
	} {
		value, _ := os.ReadFile("/proc/" + name) // Not every kernel has each.
		values = append(values, string(value))
	}
	interfaces, err := filepath.Glob("/sys/class/net/*")
	require.NoError(t, err)
	return append(values, interfaces...)
}

// cgroupsNamed has those of a lab. None can be removed while it has a process.
func cgroupsNamed(name string) (dirs []string) {
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == name {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

// The test runs itself again as the owner of a lab, and kills that.
func TestRealLabChangesNothingAndLeavesNothing(t *testing.T) {
	needsRealNodes(t, 2)
	if dir := os.Getenv("LAB_TEST_OWNER"); dir != "" {
		_, err := lab.Start(t.Context(), lab.Options{Real: true, Dir: dir})
		require.NoError(t, err)
		fmt.Println("started")
		time.Sleep(time.Hour)
	}
	before, dir := hostSettings(t), filepath.Join(t.TempDir(), "lab")
	owner := exec.CommandContext(t.Context(), os.Args[0], "-real", "-test.run=^"+t.Name()+"$")
	owner.Env = append(os.Environ(), "LAB_TEST_OWNER="+dir, "LAB_BINARY="+binary, "TMPDIR="+t.TempDir())
	pipe, err := owner.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, owner.Start())
	line, _ := bufio.NewReader(pipe).ReadString('\n')
	require.Equal(t, "started\n", line)
	require.Equal(t, before, hostSettings(t))

	var cgroup string
	for _, process := range processesNaming(strings.TrimSuffix(dir, "/lab")) {
		command, _ := os.ReadFile(process + "/cmdline")
		cgroup = max(cgroup, regexp.MustCompile(`kops-lab-[A-Z2-7]{26}`).FindString(string(command)))
	}
	require.NotEmpty(t, cgroupsNamed(cgroup))
	require.NoError(t, owner.Process.Kill())
	require.Error(t, owner.Wait())

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Empty(t, cgroupsNamed(cgroup))
		assert.Empty(t, processesNaming(dir))
		assert.NoDirExists(t, dir)
	}, time.Minute, time.Second)
	require.Equal(t, before, hostSettings(t))
}
