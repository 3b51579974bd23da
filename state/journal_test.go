package state

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Every later release must open this file whole. Never edit it: a new format gets a file of its own.
func TestFormat1OpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/journal-v1.json")
	require.NoError(t, err)

	journal, err := decode("fixture", stored)
	require.NoError(t, err)
	require.True(t, journal.Run.Completed("roll-control-plane", "1.33.4"))
	require.True(t, journal.Run.Started("apply-nodes", "1.33.4"))
	require.Contains(t, journal.Run.Undo, Undo{Kind: UndoReplicas, Namespace: "kube-system", Name: "cluster-autoscaler", Replicas: 2})

	written, err := json.Marshal(journal)
	require.NoError(t, err)
	require.JSONEq(t, string(stored), string(written))
}

func TestHistoryCannotOutgrowTheJournal(t *testing.T) {
	run := &Run{}
	for range maxEvents + 10 {
		// JSON spells each of these characters in six bytes.
		run.AddEvent(Event{Message: strings.Repeat("<", 10*maxMessageBytes)})
	}
	written, err := json.Marshal(run)
	require.NoError(t, err)
	require.Less(t, len(written), maxJournalBytes)
}

func TestLeaseTimesLeaveAMargin(t *testing.T) {
	require.LessOrEqual(t, renewDeadline+ChildGrace+renewEvery, leaseDuration)
}
