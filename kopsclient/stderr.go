package kopsclient

import (
	"errors"
	"regexp"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

var (
	// kops signs one admin certificate for a whole roll, and in 1.31.0 it lasts an hour.
	certificateRefused = regexp.MustCompile(`^Cluster did not validate, will retry .*(: Unauthorized|asked for the client to provide credentials)`)
	failedTask         = regexp.MustCompile(`^error running task "[^"]*" \([^)]*\): `)
)

// stalledRounds is how often kops may retry tasks that AWS denies, ten seconds apart. A new role takes a moment to work.
const stalledRounds = 3

// sentinel reads what kops logs as it works, and sees trouble that kops would retry for ten minutes or more.
type sentinel struct {
	command string
	warn    func(message string)

	shown map[string]bool
	// denial is from kops's current round of tasks, and stalled counts the rounds in a row that had one and got nowhere.
	denial  error
	stalled int
}

// read returns an error if kops should be stopped.
func (s *sentinel) read(line string) error {
	message := klogPrefix.ReplaceAllString(line, "")
	if denial := fault.IfDenied("kops "+s.command, message); denial != nil && message != line {
		if !s.shown[denial.Error()] {
			s.shown[denial.Error()] = true
			s.warn(denial.Error())
		}
		if failedTask.MatchString(message) {
			s.denial = denial
		}
	}
	switch {
	case certificateRefused.MatchString(message):
		return fault.Transient(errors.New("the API no longer takes kops's admin certificate"))
	// kops could not even look, which says nothing of the cluster's health.
	case strings.HasPrefix(message, "Cluster did not validate within deadline: ") && (isRetryable.MatchString(message) || fault.IfRetryable("", message) != nil):
		return fault.Transient(errors.New("kops " + s.command + " failed: " + message))
	case strings.HasPrefix(message, "Tasks: "):
		s.denial = nil
	// Now no write is under way, and all that can be done without the denied tasks is done.
	case strings.HasPrefix(message, "No progress made") && s.denial != nil:
		s.stalled++
		if s.stalled == stalledRounds {
			return s.denial
		}
	}
	return nil
}
