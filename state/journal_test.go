package state

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Every later release must open these files whole. Never edit one: a new format gets a file of its own.
// Each sets every field at once, which no real run does.
func TestEveryFormatOpensWhole(t *testing.T) {
	for format := 1; format <= formatVersion; format++ {
		t.Run(fmt.Sprint(format), func(t *testing.T) { requireOpensWhole(t, format) })
	}
}

func requireOpensWhole(t *testing.T, format int) {
	stored, err := os.ReadFile(fmt.Sprintf("testdata/journal-v%d.json", format))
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

// An earlier release refuses a field that it does not know, so each new field needs a new format, and thus a new fixture.
func TestTheNewestFixtureHasEveryField(t *testing.T) {
	stored, err := os.ReadFile(fmt.Sprintf("testdata/journal-v%d.json", formatVersion))
	require.NoError(t, err)
	journal, err := decode("fixture", stored)
	require.NoError(t, err)

	isSet := map[string]bool{}
	var visit func(reflect.Value)
	visit = func(value reflect.Value) {
		value = reflect.Indirect(value)
		switch value.Kind() {
		case reflect.Slice, reflect.Map:
			for _, item := range value.Seq2() {
				visit(item)
			}
		case reflect.Struct:
			for field, content := range value.Fields() {
				if name := value.Type().Name() + "." + field.Name; field.IsExported() {
					isSet[name] = isSet[name] || !content.IsZero()
					visit(content)
				}
			}
		}
	}
	visit(reflect.ValueOf(journal))
	maps.DeleteFunc(isSet, func(_ string, set bool) bool { return set })
	require.Empty(t, slices.Sorted(maps.Keys(isSet)))
}
