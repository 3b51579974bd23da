package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync/atomic"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/notify"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
)

// invocation is one run of the program.
type invocation struct {
	arguments
	streams Streams
	out     *resultWriter
	scratch string
	redact  func(string) string

	// These are set once the command line has been parsed.
	flags               *cli.Context
	jsonOutput, jsonLog bool
	settings            settings
	config              config
	display             *output.Display
	log                 *zap.Logger
	logFile             *os.File
	// notices is nil unless the command runs steps, with --notify.
	notices *notify.Poster
	// hasRun is set once a notice has told of a run.
	hasRun atomic.Bool

	// The result is at most one of these.
	plan      *upgrade.Plan
	status    *upgrade.Status
	verdict   *upgrade.Verdict
	report    *upgrade.Report
	diagnosis *model.Diagnosis
	listing   *upgrade.Listing
	rehearsal *rehearse.Result
}

type action func(ctx context.Context, in *invocation) error

// start does what all commands begin with.
func (in *invocation) start(command commandSpec) cli.ActionFunc {
	return func(flags *cli.Context) (err error) {
		in.flags = flags
		in.config, err = applyConfig(flags)
		r := &reader{flags: flags, config: in.config, typed: in.arguments.flags, err: err}
		in.jsonOutput, in.jsonLog = r.choice("output") == "json", r.choice("log-format") == "json"
		if err := cmp.Or(r.err, checkOperands(flags, command.operand)); err != nil {
			return err
		}
		in.settings = r.settings()
		in.redact = output.NewRedactor(os.Getenv, in.settings.secrets()...)
		// A job that is refused for its flags, as one that starts after --until, must tell of that too.
		if r.uses("notify") {
			in.settings.request.Notify = in.startNotices()
		}
		if r.err != nil {
			return r.err
		}
		// The commands that run no kops, such as pause, must work on a full disk too.
		if r.uses("kops") && in.settings.kubeconfig == "" {
			if err := in.checkScratch(); err != nil {
				return err
			}
		}
		in.settings.request.Follow = in.follow
		if in.logFile, err = os.CreateTemp("", program+"-*.log"); err != nil {
			return err
		}
		in.display = output.NewDisplay(in.streams.Err, in.jsonLog, os.Getenv)
		in.log = output.NewLog(output.LogOptions{
			Screen: in.display, JSON: in.jsonLog, Verbose: flags.Bool("verbose"), File: in.logFile, Redact: in.redact,
		})
		for _, warning := range append(in.config.warnings, in.unusedWarnings(command.name)...) {
			in.log.Warn(warning)
		}
		if until := in.settings.request.Until; !until.IsZero() {
			in.log.Info(describeUntil(until))
		}
		unhook := context.AfterFunc(flags.Context, func() {
			in.log.Warn("Stopping at the next safe point. A second signal exits at once.")
		})
		defer unhook()

		if err = command.run(flags.Context, in); errors.Is(err, context.Canceled) && flags.Err() != nil {
			return fault.New(fault.Interrupted, "interrupted")
		}
		return err
	}
}

// whileChecking keeps a long preview, as terraform's can be, from looking like a hang.
func (in *invocation) whileChecking() (stop func()) {
	return in.display.Heartbeat(func() { in.log.Info("Still checking.") })
}

func (in *invocation) follow(status func() upgrade.Status) (stop func()) {
	return in.display.Follow(status, func(line string) { in.log.Info(line) })
}

func checkOperands(flags *cli.Context, operand string) error {
	switch args := flags.Args(); {
	case operand != "" && args.Len() != 1:
		return fault.New(fault.Usage, "%s takes one %s", flags.Command.Name, operand).WithFix("See `%s %s --help`.", program, flags.Command.Name)
	case operand == "" && args.Len() > 0:
		return fault.New(fault.Usage, "%.80q is neither a command nor a flag", args.First()).
			WithFix("%sName the cluster with --name and the version with --to; `%s --help` lists the rest.", didYouMean("", args.First(), commandNames()), program)
	}
	return nil
}
