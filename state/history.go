package state

import (
	"slices"
	"strings"
	"time"
)

// EventKind sorts the entries of a run's history.
type EventKind string

// The kinds of event.
const (
	// EventChange is written before the change that it describes is made.
	EventChange EventKind = "change"
	EventNote   EventKind = "note"
	// EventStart and EventStop are the ends of one process's turn. A process that was killed leaves no stop.
	EventStart EventKind = "start"
	EventStop  EventKind = "stop"
)

// Event is one entry of a run's history.
type Event struct {
	Time    time.Time `json:"time"`
	Kind    EventKind `json:"kind"`
	Hop     string    `json:"hop,omitempty"`
	Step    string    `json:"step,omitempty"`
	Message string    `json:"message"`
}

// FindingKind says where a finding came from.
type FindingKind string

// The kinds of finding.
const (
	// FindingWarning is a check that did not pass and did not block.
	FindingWarning FindingKind = "warning"
	// FindingWaived is a check that --skip-check let the run past.
	FindingWaived FindingKind = "waived"
	// FindingDiagnosis is a cause of trouble that showed during the run.
	FindingDiagnosis FindingKind = "diagnosis"
	// FindingAccepted is a change by others that the run has taken for its own.
	FindingAccepted FindingKind = "accepted"
	// FindingForced is something that would not have gone by itself, such as a Job, and FindingGivenBack a workload that
	// has had its old nodes back.
	FindingForced    FindingKind = "forced"
	FindingGivenBack FindingKind = "given-back"
)

// Finding is a problem that the run knew of.
type Finding struct {
	Time    time.Time   `json:"time"`
	Kind    FindingKind `json:"kind"`
	Hop     string      `json:"hop"`
	ID      string      `json:"id"`
	Message string      `json:"message"`
	Fix     string      `json:"fix,omitempty"`
	// Details has a line for each thing that was found, where the message only counts them. It is text, so that a Finding stays comparable.
	Details string `json:"details,omitempty"`
}

// Stop is the reason for a stop, and its remedy.
type Stop struct {
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

const (
	maxEvents       = 2000
	maxFindings     = 1000
	maxDetailBytes  = 64 << 10
	maxEarlierRuns  = 50
	maxMessageBytes = 500
	maxStopBytes    = 4000
)

// AddEvent appends to the history. When that is full, the oldest change goes, since changes are the bulk of it.
func (r *Run) AddEvent(event Event) {
	if len(r.Events) >= maxEvents {
		oldest := max(0, slices.IndexFunc(r.Events, func(e Event) bool { return e.Kind == EventChange }))
		r.Events, r.EventsDropped = slices.Delete(r.Events, oldest, oldest+1), r.EventsDropped+1
	}
	event.Message = clip(event.Message, maxMessageBytes)
	r.Events = append(r.Events, event)
}

// AddFinding keeps a finding once. When the list is full, the oldest warning or diagnosis goes.
func (r *Run) AddFinding(finding Finding) {
	finding.Message, finding.Fix = clip(finding.Message, maxMessageBytes), clip(finding.Fix, maxMessageBytes)
	finding.Details = clip(finding.Details, maxDetailBytes)
	if slices.ContainsFunc(r.Findings, func(f Finding) bool {
		return f.Kind == finding.Kind && f.ID == finding.ID && f.Message == finding.Message
	}) {
		return
	}
	if len(r.Findings) >= maxFindings {
		oldest := max(0, slices.IndexFunc(r.Findings, func(f Finding) bool { return f.Kind == FindingWarning || f.Kind == FindingDiagnosis }))
		r.Findings = slices.Delete(r.Findings, oldest, oldest+1)
	}
	r.Findings = append(r.Findings, finding)
}

// follow lists previous and its own predecessors, so that they can be found without permission to list the bucket.
func (r *Run) follow(previous *Run) {
	r.Earlier = append(slices.Clone(previous.Earlier), previous.ID)
	r.Earlier = r.Earlier[max(0, len(r.Earlier)-maxEarlierRuns):]
}

// NewStop bounds the texts of a stop, which may quote other programs.
func NewStop(message, fix string) *Stop {
	return &Stop{Message: clip(message, maxStopBytes), Fix: clip(fix, maxStopBytes)}
}

func clip(text string, maxBytes int) string {
	if len(text) <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxBytes], "") + "…"
}
