//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// trial is a user who has copied the script, and has a variable left from work on another cluster.
func trial(t *testing.T, l *lab.Lab, variables ...string) *operator {
	script, err := os.ReadFile("../docs/examples/throwaway.sh")
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "throwaway.sh"), script, 0o700))
	return &operator{t: t, lab: l, dir: dir, binary: "/bin/sh", env: slices.Concat(withTool(t, l.Env()), variables, []string{"KOPS_SAFE_UPGRADE_NAME=prod.example.com"})}
}

func TestTheTrialAsksFirstAndDeletesOnlyItsOwn(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{})
	const command = " | ./throwaway.sh 1.33.4 1.34.3 --no-such-flag >&2"
	requireNoWrites(t, l, func() {
		trial(t, l).run(2, "-c", "echo no"+command).says("AWS bills you").says("Nothing was created")
		trial(t, l, "TRIAL_NAME="+lab.ClusterName).run(2, "-c", "echo yes"+command).says("already has a cluster")
		trial(t, l, "KOPS_AWS_ROLE_ARN=arn:aws:iam::210987654321:role/other").run(2, "-c", "echo yes"+command).says("Unset KOPS_AWS_ROLE_ARN")
		for _, flag := range []string{"--yes", "-y", "--name=prod.example.com", "--state s3://other", "--target terraform"} {
			trial(t, l).run(2, "-c", "echo yes | ./throwaway.sh 1.33.4 1.34.3 "+flag).says("cannot take")
		}
	})

	before := awsCLI(t, l, "s3", "ls")
	trial(t, l).run(2, "-c", "echo yes"+command).says("make_bucket").says("unknown flag").says("Nothing is left that is billed")

	t.Log("whoever reads its output goes away, as tee does at Ctrl-C")
	unread := trial(t, l)
	unread.env = withOnPath(t, unread.env, "kops", `echo "$1" >>calls; test "$1" != validate || { sleep 1; exit 1; }`)
	unread.run(0, "-c", "echo yes | ./throwaway.sh 1.33.4 1.34.3 2>&1 | sed /Waiting/q; grep delete calls")

	require.Equal(t, before, awsCLI(t, l, "s3", "ls"))
	mustKops(t, l, "validate", "cluster")

	t.Log("the lab's AWS lets kops delete a cluster, as the trial will")
	mustKops(t, l, "delete", "cluster", "--yes", "--interval=1s", "--wait=1m")
}

func TestRealThrowawayCluster(t *testing.T) {
	needsRealNodes(t, 14)
	programs, err := lab.Binaries("1.33.4")
	require.NoError(t, err)
	var g *guide
	var finish func(int)
	l := startLab(t, lab.Options{Real: true, Create: func(l *lab.Lab) error {
		g = followGuide(t, l, "throwaway")
		g.shell = trial(t, l, "TRIAL_NAME="+lab.ClusterName, "TRIAL_STATE_STORE="+lab.StateStore, "TRIAL_ZONES="+lab.Region+"a", "KOPS_SAFE_UPGRADE_BINARIES="+strings.Join(programs, "\n"))
		g.left[0][0] = "echo yes | " + strings.TrimSpace(g.left[0][0]) + " " + strings.Join(l.CreateFlags(), " ")
		var script *process
		script, finish = g.start()
		script.says("Waiting for its nodes")
		return nil
	}})

	finish(0)

	summaries, err := filepath.Glob(g.shell.dir + "/trial-*/summary.txt")
	require.NoError(t, err)
	summary, err := os.ReadFile(summaries[0])
	require.NoError(t, err)
	require.Regexp(t, `The rollback exited 0. So far 0 of \d{3,} requests have failed`, string(summary))
	require.Equal(t, 4, strings.Count(string(summary), "v1.33.4"))
	require.FileExists(t, filepath.Join(filepath.Dir(summaries[0]), "upgrade.md"))
	require.Empty(t, slices.DeleteFunc(l.Breaches(), func(b lab.Breach) bool { return b.Kind == lab.Destroyed }))
	require.Empty(t, slices.Concat(liveInstances(l, lab.ControlPlane), liveInstances(l, lab.Worker)))
	require.Empty(t, strings.TrimSpace(awsCLI(t, l, "ec2", "describe-vpcs", "--query=Vpcs[?!IsDefault].VpcId")))
	require.Equal(t, "None", strings.TrimSpace(awsCLI(t, l, "s3api", "list-objects", "--bucket=lab-state", "--query=Contents[].Key")))
}
