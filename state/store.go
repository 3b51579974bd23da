package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"time"
)

// Errors that a Bucket returns. It marks any other error that is worth another try with a method Transient() bool.
var (
	ErrNotFound = errors.New("no such object")
	ErrConflict = errors.New("the object has changed since it was read")
	ErrTooLarge = errors.New("the object is too large")
)

// ErrUnconditional reports a store that would let two runs hold the lease at once.
var ErrUnconditional = errors.New("the state store ignores conditional writes")

// Object is a stored object.
type Object struct {
	Body []byte
	ETag string
	// Written is the time of its last write, and Age the time since. Both are by the store's own clock.
	Written time.Time
	Age     time.Duration
}

// Condition limits a write. The zero value is no limit.
type Condition struct {
	IfAbsent bool
	IfMatch  string
}

// Bucket is an S3 bucket, or a prefix in one.
type Bucket interface {
	Get(ctx context.Context, key string, maxBytes int64) (Object, error)
	Put(ctx context.Context, key string, body []byte, condition Condition) (etag string, err error)
	URL(key string) string
}

// Store is the place of one cluster's journal.
type Store struct {
	bucket Bucket
	prefix string
}

// NewStore keeps the journal beside the cluster's folder, because a strange key inside that breaks `kops delete cluster`.
func NewStore(stateStore Bucket, cluster string) *Store {
	return &Store{bucket: stateStore, prefix: path.Join(".kops-safe-upgrade", cluster)}
}

func (s *Store) journalKey() string { return path.Join(s.prefix, "run.json") }

func (s *Store) attachmentKey(runID, name string) string {
	return path.Join(s.prefix, "runs", runID, path.Base(name))
}

// Reading is the journal at one moment. It is empty if there has never been a run.
type Reading struct {
	Journal
	// Abandoned is set when the lease's holder has been silent for longer than a lease lasts.
	Abandoned bool
	etag      string
}

// Read reads the journal and writes nothing.
func (s *Store) Read(ctx context.Context) (Reading, error) {
	reading, err := s.read(ctx, s.journalKey())
	if errors.Is(err, ErrNotFound) {
		return Reading{}, nil
	}
	return reading, err
}

// ReadEarlier reads a run whose place another has taken. If there is none with the ID, the error is ErrNotFound.
func (s *Store) ReadEarlier(ctx context.Context, runID string) (Reading, error) {
	if !runIDPattern.MatchString(runID) {
		return Reading{}, ErrNotFound
	}
	return s.read(ctx, s.attachmentKey(runID, archiveName))
}

func (s *Store) read(ctx context.Context, key string) (Reading, error) {
	location := s.bucket.URL(key)
	object, err := s.bucket.Get(ctx, key, maxJournalBytes)
	switch {
	case errors.Is(err, ErrTooLarge):
		return Reading{}, &UnreadableError{Location: location, Reason: fmt.Errorf("it is larger than %d MiB", maxJournalBytes>>20)}
	case err != nil:
		return Reading{}, fmt.Errorf("reading the journal: %w", err)
	}
	journal, err := decode(location, object.Body)
	if err != nil {
		return Reading{}, err
	}
	return Reading{Journal: journal, Abandoned: journal.Lease != nil && object.Age > leaseDuration, etag: object.ETag}, nil
}

// Attach saves a file beside a run's journal. The name must not be "config", which kops would list as a cluster.
func (s *Store) Attach(ctx context.Context, runID, name string, body []byte) error {
	return retry(ctx, func(ctx context.Context) error {
		_, err := s.bucket.Put(ctx, s.attachmentKey(runID, name), body, Condition{})
		return err
	})
}

// Attachment reads a file that Attach saved.
func (s *Store) Attachment(ctx context.Context, runID, name string) ([]byte, error) {
	object, err := s.bucket.Get(ctx, s.attachmentKey(runID, name), maxAttachmentBytes)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", s.AttachmentURL(runID, name), err)
	}
	return object.Body, nil
}

// AttachmentURL says where an attachment is.
func (s *Store) AttachmentURL(runID, name string) string {
	return s.bucket.URL(s.attachmentKey(runID, name))
}

// Keep saves a file that outlasts a run, under a name that is made from its content.
func (s *Store) Keep(ctx context.Context, name string, body []byte) error {
	return retry(ctx, func(ctx context.Context) error {
		_, err := s.bucket.Put(ctx, s.keptKey(name), body, Condition{})
		return err
	})
}

// Kept reads a file that Keep saved. It returns ErrNotFound if there is none.
func (s *Store) Kept(ctx context.Context, name string) ([]byte, error) {
	object, err := s.bucket.Get(ctx, s.keptKey(name), maxAttachmentBytes)
	return object.Body, err
}

func (s *Store) keptKey(name string) string { return path.Join(s.prefix, "revisions", path.Base(name)) }

const maxAttachmentBytes = 64 << 20

const archiveName = "run.json"

// archive keeps a run beside the journal, before another takes its place.
func (s *Store) archive(ctx context.Context, run *Run) error {
	body, err := json.Marshal(Journal{FormatVersion: formatVersion, Run: run})
	if err != nil {
		return err
	}
	return s.Attach(ctx, run.ID, archiveName, body)
}

// probe proves on a spare key that the store refuses the two writes that the lease needs it to refuse.
func (s *Store) probe(ctx context.Context) error {
	put := func(condition Condition) error {
		return retry(ctx, func(ctx context.Context) error {
			_, err := s.bucket.Put(ctx, path.Join(s.prefix, "probe"), []byte("tests conditional writes\n"), condition)
			return err
		})
	}
	if err := put(Condition{}); err != nil {
		return fmt.Errorf("writing to the state store: %w", err)
	}
	for _, impossible := range []Condition{{IfAbsent: true}, {IfMatch: `"00000000000000000000000000000000"`}} {
		switch err := put(impossible); {
		case err == nil:
			return ErrUnconditional
		case !errors.Is(err, ErrConflict):
			return fmt.Errorf("testing conditional writes: %w", err)
		}
	}
	return nil
}
