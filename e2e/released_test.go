//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// firstRelease has the faults that the strict lab was built to show. A strict lab in which it looks safe is broken.
const firstRelease = "756b1c0ecfb96349873ab775e8e6af313d7a597b"

// buildFirstRelease builds it with today's modules, since not all of its own can still be had.
// kops's types have lost one field since, which only a check on gossip clusters reads.
const buildFirstRelease = `set -e
git -C "$1" archive ` + firstRelease + ` | tar -x
cp "$1/go.mod" "$1/go.sum" .
sed -i.orig 's/typed.UsesLegacyGossip/false/' kopsclient/inspect_decode.go
go build -mod=mod -o released .`

// firstReleaseDir has that release's files, and its binary as "released".
var firstReleaseDir = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(scratch, "first-release")
	repository, errRepository := filepath.Abs("..")
	if err := errors.Join(errRepository, os.Mkdir(dir, 0o700)); err != nil {
		return "", err
	}
	build := exec.Command("/bin/sh", "-c", buildFirstRelease, "sh", repository)
	build.Dir = dir
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the first release, which needs a clone with its history: %w\n%s", err, output)
	}
	return dir, nil
})

func (o *operator) withFirstRelease() *operator {
	o.t.Helper()
	dir, err := firstReleaseDir()
	require.NoError(o.t, err)
	other := o.withShortPauses()
	other.binary = filepath.Join(dir, "released")
	return other
}

func TestControlFirstReleaseLosesQuorum(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(*testing.T, *lab.Lab, *operator){
		"two Nodes deleted": func(t *testing.T, l *lab.Lab, sre *operator) {
			deleteTwoNodes(t, l)
			sre.start("resume", "--yes")
		},
		"a group scaled to 0": func(t *testing.T, l *lab.Lab, sre *operator) {
			resizeMember(t, l, "c", 0)
			sre.start("resume", "--yes")
		},
		"B freezes while A drains": func(t *testing.T, l *lab.Lab, sre *operator) {
			sre.start("resume", "--yes").says(`Draining the node: "` + memberOf(l, "a").ID)
			_, err := l.FreezeMachine(t.Context(), groupIn("b"))
			require.NoError(t, err)
		},
		"a member hangs": func(t *testing.T, l *lab.Lab, sre *operator) {
			_, err := l.HangMember(groupIn("c"), "events")
			require.NoError(t, err)
			// It asks only the API server that the load balancer gives it. By chance that is the one which notices.
			for range 5 {
				run := sre.start("resume", "--yes")
				hasSaid := func(text string) bool { return strings.Contains(run.stderr.String(), text) }
				awaitCondition(t, "a drain or a refusal", func() bool { return hasSaid("Draining the node") || hasSaid("asking about etcd") })
				if hasSaid("Draining the node") {
					return
				}
				require.NoError(t, run.cmd.Process.Signal(os.Interrupt))
				<-run.exited
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			slow(t)
			t.Parallel()
			l := startStrict(t, lab.Options{})
			// With the lab's own keys, so that nothing but its logic is in question.
			sre := newOperator(t, l).with(l.Env()...).withFirstRelease()
			stopBeforeTheRoll(sre)
			harm(t, l, sre)
			awaitBreach(t, l, lab.Quorum, "was terminated while the etcd members of")
			awaitBreach(t, l, lab.Quorum, "etcd has lost its quorum")
		})
	}
}

func TestControlFirstReleaseCannotGetThroughToAWS(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startStrict(t, lab.Options{})
	released := newOperator(t, l).withFirstRelease()
	released.run(2, "plan", "--to", "1.33.9").says("no usable AWS credentials")
	released = released.with("AWS_REGION=" + lab.Region)

	t.Log("its own documented policy is not enough for plan")
	page, err := os.ReadFile(filepath.Join(filepath.Dir(released.binary), "docs", "permissions.md"))
	require.NoError(t, err)
	l.SetPolicy(policyOf(t, blocksOf(string(page), "json")...))
	released.run(3, "plan", "--to", "1.33.9")
	require.Contains(t, l.Denials(), "s3:GetBucketPolicyStatus on arn:aws:s3:::"+lab.DiscoveryBucket)

	t.Log("with that one fixed, it stalls on the next")
	l.SetPolicy(policyOf(t, blocksOf(strings.Replace(string(page), `"s3:GetObject", `, `"s3:GetObject", "s3:GetBucketPolicyStatus", `, 1), "json")...))
	plan := released.start("plan", "--to", "1.33.9")
	awaitCondition(t, "kops to be denied", func() bool {
		return slices.ContainsFunc(l.Denials(), func(denial string) bool { return strings.HasPrefix(denial, "s3:GetObjectAcl") })
	})
	require.NotContains(t, plan.says("Still checking").stderr.String(), "GetObjectAcl")
	require.NoError(t, plan.cmd.Process.Signal(os.Interrupt))
	plan.exits(130)

	t.Log("with today's policy, a short outage ends its run")
	l.SetPolicy(policyOf(t, blocksOf(permissionsPage(t), "json")...))
	upgrade := released.start("--to", "1.33.9", "--yes").says("] roll-control-plane:")
	l.Disconnect(40 * time.Second)
	upgrade.exits(1).says("lost the lease")

	t.Log("today's build finishes that run, with the roller that it began with")
	newOperator(t, l).run(0, "resume", "--yes").says("Stopping instance")
	requireUpgraded(t, l, "1.33.9")
}
