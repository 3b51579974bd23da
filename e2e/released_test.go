//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// lastRelease is the newest that users may have begun a run with.
const lastRelease = "9a880b28d4580ddc3d981fca316fc54ea492739a"

var lastReleaseBinary = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(scratch, "last-release")
	repository, errRepository := filepath.Abs("..")
	if err := errors.Join(errRepository, os.Mkdir(dir, 0o700)); err != nil {
		return "", err
	}
	build := exec.Command("/bin/sh", "-ec", `git -C "$1" archive "$2" | tar -x; go build -o released .`, "sh", repository, lastRelease)
	build.Dir = dir
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the last release, which needs a clone with its history: %w\n%s", err, output)
	}
	return filepath.Join(dir, "released"), nil
})

func (o *operator) withLastRelease() *operator {
	o.t.Helper()
	other := o.with()
	var err error
	other.binary, err = lastReleaseBinary()
	require.NoError(o.t, err)
	return other
}

func TestRunsOfTheLastReleaseAreRolledBackAndFinished(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Workers: []lab.WorkerGroup{{Name: "web", Size: 2}}})
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 3, MinAvailable: 2}))
	sre := newOperator(t, l)
	released := sre.withLastRelease()

	killed := released.start("--to=1.33.9", "--yes").says("] roll-nodes:").says("Detaching ")
	require.NoError(t, killed.cmd.Process.Kill())
	killed.exits(-1)
	sre.run(0, "resume", "--yes")
	requireUpgraded(t, l, "1.33.9")
	requireNoneReplacedTwice(t, l, "1.33.9")

	t.Log("a roll that it has finished, from a store that it can read")
	awsCLI(t, l, "s3", "rm", "--recursive", "s3://lab-state/.kops-safe-upgrade/")
	before := templateOf(t, l, "web")
	mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.image="+lab.LaterImage, "--set=spec.kubelet.maxPods=50")
	released.run(0, "roll", "--yes")
	brought := liveIn(l, "web")
	sre.run(0, "rollback", "--yes")
	require.Equal(t, before, templateOf(t, l, "web"))
	for _, instance := range liveIn(l, "web") {
		require.NotContains(t, brought, instance)
	}
	require.Equal(t, map[string]int{"shop": 3}, readyReplicas(t, l))
}
