package tfrunner

import (
	"fmt"
	"os"
	"os/user"
	"regexp"
	"strings"
	"time"
)

// The operations that terraform names in a lock.
const (
	OperationPlan  = "OperationTypePlan"
	OperationApply = "OperationTypeApply"
)

// LockError reports that someone holds the lock on terraform's state.
type LockError struct {
	ID        string
	Who       string
	Operation string
	// Created is by the clock of the machine that took the lock.
	Created time.Time
}

func (e *LockError) Error() string {
	return fmt.Sprintf("terraform's state is locked by %s, for %s, since %s", e.Who, e.Operation, e.Created.Format(time.RFC3339))
}

// LockOwner is the name that terraform, run by us, puts in a lock.
func LockOwner() string {
	name := ""
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname()
	return name + "@" + host
}

var lockField = regexp.MustCompile(`(?m)^\W*(ID|Who|Operation|Created): +(.*?)\s*$`)

// parseLockError reads terraform's message, since it has no typed error for this. It is nil for any other message.
func parseLockError(message string) *LockError {
	_, info, found := strings.Cut(message, "Lock Info:")
	if !found || !strings.Contains(message, "Error acquiring the state lock") {
		return nil
	}
	lock := &LockError{}
	for _, field := range lockField.FindAllStringSubmatch(info, -1) {
		switch field[1] {
		case "ID":
			lock.ID = field[2]
		case "Who":
			lock.Who = field[2]
		case "Operation":
			lock.Operation = field[2]
		case "Created":
			// A time that cannot be read stays zero, and so matches no call of ours.
			lock.Created, _ = time.Parse("2006-01-02 15:04:05.999999999 -0700 MST", field[2])
		}
	}
	return lock
}
