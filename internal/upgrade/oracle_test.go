package upgrade_test

import (
	"fmt"
	"testing"
	"testing/synctest"
)

// violation is a way to break a promise, as a user would see it.
type violation string

const (
	// These are watched around every effect.
	worldBreach     violation = "the world saw one of its own promises broken"
	belowFloor      violation = "a workload was taken below what its budget or strategy allows"
	terminatedEarly violation = "a worker was terminated before the successors of its pods were ready"
	destroyed       violation = "what cannot be made again was destroyed"
	longLoss        violation = "a workload went without a replica for too long"

	// These are judged when a command ends.
	hang            violation = "a command did not end"
	leftDown        violation = "a command gave up, and left a workload short"
	worseOff        violation = "exit 0, and a workload is worse off"
	unbootable      violation = "exit 0, and a group cannot boot a node"
	outdated        violation = "exit 0, and a node is not what was asked for"
	leftBehind      violation = "exit 0, and something is left marked, detached, paused or locked"
	needlessFailure violation = "exit 1, with nothing wrong"
	refusalWrote    violation = "exit 2, after a change"
	deadEnd         violation = "the trouble is gone, and the printed command does not finish"

	// These are about going back, leaving groups out, and seeing what is pending.
	rollbackIncomplete violation = "a rollback exited 0, and had not taken back what the last run brought"
	serversNotBack     violation = "a rollback of the control plane exited 0, and a node, the spec or a partition was not back"
	abortPublished     violation = "an abort published what had never been published"
	abortLeftBroken    violation = "an abort exited 0, and left a group unable to boot, or terraform locked"
	wrongSize          violation = "exit 0, and a group has another maximum size"
	groupForgotten     violation = "exit 0, and a group that was left out has work pending"
	editOverlooked     violation = "with an external apply, an upgrade to today's version overlooks a pending nodeupconfig"
)

// verdict is the first violation of a sequence.
type verdict struct {
	violation violation
	detail    string
}

func (v verdict) String() string { return fmt.Sprintf("%s: %s", v.violation, v.detail) }

// The oracle: from each seed comes a cluster, a sequence of commands, and the trouble that they meet. At the end the
// trouble is removed, and the printed command must finish. With -v, a sequence that passes tells its story too.
func TestMatrixOfCommandSequences(t *testing.T) {
	t.Parallel()
	sampleSeeds(t, 60, 2400, func(t *testing.T, seed uint64) {
		var found *verdict
		synctest.Test(t, func(t *testing.T) { found = newStory(t, seed).play() })
		if found != nil {
			t.Fatal("violation:", found)
		}
	})
}
