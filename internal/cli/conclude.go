package cli

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// conclude writes the result and any failure, and returns the exit code.
func (in *invocation) conclude(err error) int {
	if err != nil && in.flags == nil {
		suggestion := ""
		if _, unknown, found := strings.Cut(err.Error(), "not defined: -"); slices.Contains(flagNames(), unknown) {
			suggestion = "This command takes no flags. "
		} else if found {
			suggestion = didYouMean("--", unknown, flagNames())
		}
		err = fault.New(fault.Usage, "%w", err).WithFix("%sSee `%s --help`.", suggestion, program)
	}
	var failure *output.Failure
	if err != nil {
		failure = in.describe(err)
	}
	in.endNotices(failure)
	if in.logFile != nil {
		if failure != nil {
			_, _ = io.WriteString(in.logFile, failure.Text())
		}
		_ = in.logFile.Close()
		if failure == nil || failure.Log == "" {
			_ = os.Remove(in.logFile.Name())
		}
	}
	if in.jsonOutput {
		in.writeJSON(failure)
	}
	if err := in.out.failure(); err != nil && failure == nil {
		failure = &output.Failure{ExitCode: int(fault.KindOf(err)), Message: err.Error(), Fix: fault.FixOf(err)}
	}
	if failure == nil {
		return 0
	}
	if in.jsonLog {
		in.screenLog().Error(strings.Join(strings.Fields(failure.Text()), " "))
	} else {
		_, _ = io.WriteString(in.streams.Err, failure.Text())
	}
	return failure.ExitCode
}

// screenLog serves before the command's own log has been opened, and after it has been closed.
func (in *invocation) screenLog() *zap.Logger {
	return output.NewLog(output.LogOptions{Screen: in.streams.Err, JSON: in.jsonLog, File: io.Discard, Redact: in.redact})
}

func (in *invocation) describe(err error) *output.Failure {
	kind := fault.KindOf(err)
	failure := &output.Failure{ExitCode: int(kind), Message: in.redact(err.Error()), Fix: in.redact(fault.FixOf(err))}
	if in.status != nil {
		failure.Cluster, failure.Next = output.ClusterState(*in.status), in.nextCommand(*in.status)
	}
	if in.status != nil && errors.Is(err, state.ErrJournalGone) {
		// With no journal there is nothing to resume.
		failure.Next = strings.Replace(failure.Next, " "+cmdResume+" ", " --to "+in.status.To+" ", 1)
	}
	// The disk may have filled up during the command.
	if kind == fault.Failed || kind == fault.Blocked {
		if full := in.checkScratch(); full != nil {
			failure.Fix = strings.TrimSpace("This may be because " + full.Error() + ". " + fault.FixOf(full) + " " + failure.Fix)
		}
	}
	if kind == fault.Failed && in.logFile != nil {
		failure.Log = in.logFile.Name()
	}
	return failure
}

// writeJSON writes the one document: the result's fields, and "error" if the command stopped short.
func (in *invocation) writeJSON(failure *output.Failure) {
	type withError struct {
		Error *output.Failure `json:"error,omitempty"`
	}
	var document any = withError{failure}
	switch {
	case in.status != nil:
		document = struct {
			*upgrade.Status
			withError
		}{in.status, withError{failure}}
	case in.plan != nil:
		document = struct {
			*upgrade.Plan
			withError
		}{in.plan, withError{failure}}
	case in.verdict != nil:
		document = struct {
			*upgrade.Verdict
			withError
		}{in.verdict, withError{failure}}
	case in.rehearsal != nil:
		document = struct {
			*rehearse.Result
			withError
		}{in.rehearsal, withError{failure}}
	case in.listing != nil:
		document = in.listing
	case in.report != nil:
		document = in.report
	case in.diagnosis != nil:
		document = struct {
			*model.Diagnosis
			withError
		}{in.diagnosis, withError{failure}}
	}
	_, _ = io.WriteString(in.streams.Out, in.redact(indentedJSON(document)))
}

func indentedJSON(document any) string {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(document) // Our types always encode.
	return encoded.String()
}

// show writes a result for people, unless the result is to be JSON.
func (in *invocation) show(text string) {
	if !in.jsonOutput {
		_, _ = io.WriteString(in.streams.Out, in.redact(text))
	}
}
