package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// invocation is one run of the program.
type invocation struct {
	streams Streams
	scratch string
	redact  func(string) string

	// These are set once the command line has been parsed.
	flags               *cli.Context
	jsonOutput, jsonLog bool
	settings            settings
	log                 *zap.Logger
	logFile             *os.File

	// The result is at most one of these.
	plan      *upgrade.Plan
	status    *upgrade.Status
	verdict   *upgrade.Verdict
	diagnosis *model.Diagnosis
}

type action func(ctx context.Context, in *invocation) error

// start does what all commands begin with. A command takes one operand, or none if operand is "".
func (in *invocation) start(run action, operand string) cli.ActionFunc {
	return func(flags *cli.Context) (err error) {
		in.flags = flags
		formats := &reader{flags: flags}
		in.jsonOutput = formats.choice("output", "text", "json") == "json"
		in.jsonLog = formats.choice("log-format", "text", "json") == "json"
		if formats.err != nil {
			return formats.err
		}
		if err := checkOperands(flags, operand); err != nil {
			return err
		}
		if in.settings, err = readSettings(flags); err != nil {
			return err
		}
		if in.logFile, err = os.CreateTemp("", program+"-*.log"); err != nil {
			return err
		}
		in.log = output.NewLog(output.LogOptions{
			Screen: in.streams.Err, JSON: in.jsonLog, Verbose: flags.Bool("verbose"), File: in.logFile, Redact: in.redact,
		})
		unhook := context.AfterFunc(flags.Context, func() {
			in.log.Warn("Stopping at the next safe point. A second signal exits at once.")
		})
		defer unhook()

		if err = run(flags.Context, in); errors.Is(err, context.Canceled) && flags.Err() != nil {
			return fault.New(fault.Interrupted, "interrupted")
		}
		return err
	}
}

func checkOperands(flags *cli.Context, operand string) error {
	switch args := flags.Args(); {
	case operand != "" && args.Len() != 1:
		return fault.New(fault.Usage, "%s takes one %s", flags.Command.Name, operand).WithFix("See `%s %s --help`.", program, flags.Command.Name)
	case operand == "" && args.Len() > 0:
		return fault.New(fault.Usage, "%.80q is neither a command nor a flag", args.First()).
			WithFix("Name the cluster with --name and the version with --to; `%s --help` lists the rest.", program)
	}
	return nil
}

// conclude writes the result and any failure, and returns the exit code.
func (in *invocation) conclude(err error) int {
	if err != nil && in.flags == nil {
		err = fault.New(fault.Usage, "%w", err).WithFix("See `%s --help`.", program)
	}
	var failure *output.Failure
	if err != nil {
		failure = in.describe(err)
	}
	if in.logFile != nil {
		_ = in.logFile.Close()
		if failure == nil || failure.Log == "" {
			_ = os.Remove(in.logFile.Name())
		}
	}
	if in.jsonOutput {
		in.writeJSON(failure)
	}
	if failure == nil {
		return 0
	}
	if in.jsonLog {
		output.NewLog(output.LogOptions{Screen: in.streams.Err, JSON: true, File: io.Discard, Redact: in.redact}).
			Error(strings.Join(strings.Fields(failure.Text()), " "))
	} else {
		_, _ = io.WriteString(in.streams.Err, failure.Text())
	}
	return failure.ExitCode
}

func (in *invocation) describe(err error) *output.Failure {
	kind := fault.KindOf(err)
	failure := &output.Failure{ExitCode: int(kind), Message: in.redact(err.Error()), Fix: in.redact(fault.FixOf(err))}
	if in.status != nil {
		failure.Cluster, failure.Next = output.ClusterState(*in.status), in.nextCommand(*in.status)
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
	case in.diagnosis != nil:
		document = struct {
			*model.Diagnosis
			withError
		}{in.diagnosis, withError{failure}}
	}
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(document) // These types always encode.
	_, _ = io.WriteString(in.streams.Out, in.redact(encoded.String()))
}

// show writes a result for people, unless the result is to be JSON.
func (in *invocation) show(text string) {
	if !in.jsonOutput {
		_, _ = io.WriteString(in.streams.Out, in.redact(text))
	}
}

// nextCommand is the exact command that continues a run, with what the journal does not keep.
func (in *invocation) nextCommand(status upgrade.Status) string {
	command := cmdResume
	if status.Aborting {
		command = cmdAbort
	}
	next := fmt.Sprintf("%s %s --yes --name %s --state %s", program, command, status.Cluster, model.ShellQuote(in.settings.stateStore.String()))
	for _, name := range []string{"kops", "terraform", "terraform-dir"} {
		if value := in.flags.String(name); value != "" {
			next += " --" + name + " " + model.ShellQuote(value)
		} else if name == "terraform-dir" && status.Mode != state.Direct {
			next += " --terraform-dir DIR"
		}
	}
	for _, setting := range in.settings.terraform.backendSettings {
		key, _, _ := strings.Cut(setting, "=")
		next += " --terraform-backend-config " + model.ShellQuote(key+"=VALUE")
	}
	return next
}
