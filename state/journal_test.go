package state

import (
	"encoding/json"
	"os"
	"strconv"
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
	run.AddEvent(Event{Kind: EventStart})
	run.AddFinding(Finding{Kind: FindingWaived})
	for i := range maxEvents + 10 {
		// JSON spells each of these characters in six bytes.
		long := strconv.Itoa(i) + strings.Repeat("<", 10*maxMessageBytes)
		run.AddEvent(Event{Kind: EventChange, Message: long})
		run.AddFinding(Finding{Kind: FindingDiagnosis, Message: long, Fix: long})
		name := strings.Repeat("n", 253)
		run.Progress.AddReplacement(Replacement{Group: name, Instance: name, Node: name})
	}
	require.Equal(t, EventStart, run.Events[0].Kind, "changes go first")
	require.Equal(t, 11, run.EventsDropped)
	require.Equal(t, FindingWaived, run.Findings[0].Kind, "a waiver stays")
	written, err := json.Marshal(run)
	require.NoError(t, err)
	require.Less(t, len(written), maxJournalBytes)
}

func TestLeaseTimesLeaveAMargin(t *testing.T) {
	require.LessOrEqual(t, renewDeadline+ChildGrace+renewEvery, leaseDuration)
}
