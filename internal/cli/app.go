// Package cli is the command line: flags in, text or JSON and an exit code out.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"github.com/urfave/cli/v2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
)

const program = "kops-safe-upgrade"

// Streams are the process's standard streams.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Run runs one command and returns the exit code.
// The first signal stops it at the next safe point; at the second, Run returns at once and the caller must exit.
func Run(args []string, signals <-chan os.Signal, streams Streams) int {
	scratch, err := os.MkdirTemp("", program+"-")
	if err != nil {
		_, _ = fmt.Fprintf(streams.Err, "Error: no temporary directory: %v. Set TMPDIR to a directory that you can write to.\n", err)
		return int(fault.Usage)
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	ctx, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	in := &invocation{streams: streams, scratch: scratch, redact: output.NewRedactor(os.Getenv)}
	exitCode := make(chan int, 1)
	go func() {
		exitCode <- in.conclude(in.app().RunContext(ctx, append([]string{program}, commandFirst(args)...)))
	}()

	select {
	case code := <-exitCode:
		return code
	case <-signals:
		interrupt()
	}
	select {
	case code := <-exitCode:
		return code
	case <-signals:
		return int(fault.Interrupted)
	}
}

func (in *invocation) app() *cli.App {
	onUsageError := func(_ *cli.Context, err error, _ bool) error { return err }
	command := func(name, usage, operand string, action action) *cli.Command {
		return &cli.Command{
			Name: name, Usage: usage, ArgsUsage: operand, Flags: flagsFor(name), HideHelpCommand: true,
			Action: in.start(action, operand), OnUsageError: onUsageError,
		}
	}
	return &cli.App{
		Name:    program,
		Usage:   "upgrade a kops cluster on AWS: the control plane first, then the workers",
		Version: version(),
		UsageText: program + " plan --to 1.31.9                      see what would happen\n" +
			program + " --to 1.31.9                           upgrade, or continue that upgrade\n" +
			program + " --to 1.31.9 --terraform-dir infra     the same, through terraform",
		Description: "Each flag has a variable: --terraform-dir is KOPS_SAFE_UPGRADE_TERRAFORM_DIR, and so on.",
		Flags:       flagsFor(cmdUpgrade),
		Action:      in.start(runUpgrade, ""),
		Commands: []*cli.Command{
			command(cmdPlan, "run the checks and show what an upgrade would do", "", runPlan),
			command(cmdResume, "continue the unfinished upgrade, with the options that it recorded", "", runResume),
			command(cmdStatus, "show how far the last upgrade has come", "", runStatus),
			command(cmdDiagnose, "say why a cluster, or its roll, is stuck", "", runDiagnose),
			command(cmdAbort, "end the unfinished upgrade, and undo what can be undone", "", runAbort),
			command(cmdUnlock, "take the cluster from a run that hangs; a dead one needs no unlock", "", runUnlock),
			command(cmdCheckPlan, "judge the output of `terraform show -json` for the unfinished upgrade", "FILE", runCheckPlan),
		},
		Writer: in.streams.Out, ErrWriter: in.streams.Err,
		// Addresses of changes may hold commas.
		DisableSliceFlagSeparator: true,
		OnUsageError:              onUsageError,
		// The default would exit by itself, and with a child's exit code.
		ExitErrHandler: func(*cli.Context, error) {},
	}
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "unknown"
}
