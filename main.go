// Command kops-safe-upgrade upgrades a kops cluster on AWS: the control plane first, then the workers.
package main

import (
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/cli"
)

// The Kubernetes client would print the errors that it also returns, in a format that is neither of ours.
func init() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) }

func main() {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	// Under nohup a hang-up is meant to change nothing.
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	// Ctrl-C also ends a `tee` that we write to, which must not kill us in the middle of an apply.
	// Children would inherit an ignored signal, so it is caught instead.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	os.Exit(cli.Run(os.Args[1:], signals, cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}))
}
