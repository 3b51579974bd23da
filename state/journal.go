// Package state keeps an upgrade's journal, and the lease that guards it, in one S3 object.
package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// formatVersion is the journal format that this release writes.
const formatVersion = 3

// maxJournalBytes is far above what a run writes, since its events are bounded.
const maxJournalBytes = 16 << 20

// Journal is the stored object.
type Journal struct {
	FormatVersion int `json:"formatVersion"`
	// WriteID is new for each write, so that a writer knows its own after a lost reply.
	WriteID string  `json:"writeId"`
	Lease   *Holder `json:"lease,omitempty"`
	Run     *Run    `json:"run"`
}

// Holder is the process that holds the lease. Its times are for people: expiry never depends on them.
type Holder struct {
	ID         string    `json:"id"`
	Name       string    `json:"name"`
	AcquiredAt time.Time `json:"acquiredAt"`
	RenewedAt  time.Time `json:"renewedAt"`
}

// UnreadableError reports a journal that this release must neither trust nor overwrite.
type UnreadableError struct {
	Location string
	Reason   error
	// Newer is set when a later release wrote it.
	Newer bool
}

func (e *UnreadableError) Error() string {
	return fmt.Sprintf("the journal at %s cannot be read: %v", e.Location, e.Reason)
}

func (e *UnreadableError) Unwrap() error { return e.Reason }

func decode(location string, body []byte) (Journal, error) {
	var header struct {
		FormatVersion int `json:"formatVersion"`
	}
	if err := json.Unmarshal(body, &header); err != nil {
		return Journal{}, &UnreadableError{Location: location, Reason: err}
	}
	if header.FormatVersion > formatVersion {
		reason := fmt.Errorf("it has format %d, and this release knows formats up to %d", header.FormatVersion, formatVersion)
		return Journal{}, &UnreadableError{Location: location, Reason: reason, Newer: true}
	}
	if header.FormatVersion < 1 {
		return Journal{}, &UnreadableError{Location: location, Reason: errors.New("it has no formatVersion")}
	}

	var journal Journal
	decoder := json.NewDecoder(bytes.NewReader(body))
	// Our next write would silently drop a field that we do not know.
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&journal)
	if err == nil {
		err = journal.Run.validate()
	}
	if err != nil {
		return Journal{}, &UnreadableError{Location: location, Reason: err}
	}
	return journal, nil
}
