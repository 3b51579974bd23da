// Package cli is the command line: flags in, text or JSON and an exit code out.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"syscall"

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
	out := &resultWriter{to: streams.Out}
	streams.Out = out
	in := &invocation{arguments: sortArguments(args), streams: streams, out: out, scratch: scratch, redact: output.NewRedactor(os.Getenv)}
	exitCode := make(chan int, 1)
	go func() {
		exitCode <- in.conclude(in.app().RunContext(ctx, append([]string{program}, in.commandFirst()...)))
	}()

	select {
	case code := <-exitCode:
		return code
	case <-signals:
		interrupt()
	}
	for {
		select {
		case code := <-exitCode:
			return code
		case again := <-signals:
			// A terminal that closes sends one hang-up, and its shell passes on another.
			if again != syscall.SIGHUP {
				return int(fault.Interrupted)
			}
		}
	}
}

func (in *invocation) app() *cli.App {
	onUsageError := func(_ *cli.Context, err error, _ bool) error { return err }
	specs := commandSpecs()
	app := &cli.App{
		Name: program, Usage: specs[0].usage, Version: version(),
		UsageText:   program + " --to VERSION [flags]\n" + program + " COMMAND [flags]",
		Description: "Each flag has a variable, and a key in the --config file: --terraform-dir is KOPS_SAFE_UPGRADE_TERRAFORM_DIR\nand terraform-dir. A flag beats its variable, which beats the file.",
		Flags:       flagsFor(cmdUpgrade), Action: in.start(specs[0]),
		CustomAppHelpTemplate: specs[0].helpTemplate(cli.AppHelpTemplate),
		Writer:                in.streams.Out, ErrWriter: in.streams.Err,
		// Addresses of changes may hold commas.
		DisableSliceFlagSeparator: true,
		OnUsageError:              onUsageError,
		// The default would exit by itself, and with a child's exit code.
		ExitErrHandler: func(*cli.Context, error) {},
	}
	for _, spec := range specs[1:] {
		command := &cli.Command{
			Name: spec.name, Usage: spec.usage, ArgsUsage: spec.operand, Flags: flagsFor(spec.name), HideHelpCommand: true,
			Action: in.start(spec), OnUsageError: onUsageError, CustomHelpTemplate: spec.helpTemplate(cli.CommandHelpTemplate),
		}
		if spec.name == cmdCompletion {
			command.Action, command.Flags = in.runCompletion, nil
		}
		app.Commands = append(app.Commands, command)
	}
	return app
}
