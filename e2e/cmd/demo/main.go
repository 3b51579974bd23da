// Command demo starts a lab cluster, rehearses its upgrade with the binary that it is given, and then upgrades it through terraform.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

const target = "1.33.9"

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: demo PATH-TO-kops-safe-upgrade")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, binary string) (err error) {
	if binary, err = filepath.Abs(binary); err != nil {
		return err
	}
	fmt.Println("Starting a cluster on this machine. kops, terraform and Kubernetes are real; AWS and the machines are simulated.")
	progress := &mutable{Writer: os.Stdout}
	l, err := lab.Start(ctx, lab.Options{
		Terraform: true, ControlPlaneNodes: 3, ClusterAutoscaler: true, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 2}}, Progress: progress,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	if err := l.Deploy(ctx, lab.Workload{Name: "shop", Replicas: 3, MinAvailable: 2}); err != nil {
		return err
	}

	// The lab has no network, so the rehearsal gets the programs that it would otherwise download.
	programs, err := lab.Binaries(target)
	if err != nil {
		return err
	}
	env := append(l.Env(), "KOPS_SAFE_UPGRADE_BINARIES="+strings.Join(programs, "\n"))

	// The lab's own lines would tear the board that the tool draws.
	progress.muted.Store(true)
	nodes := []string{"kubectl", "--kubeconfig", filepath.Base(l.Kubeconfig), "get", "nodes"}
	flags := []string{"--to", target, "--terraform-dir", filepath.Base(l.TerraformDir)}
	rehearse, upgrade := slices.Concat([]string{binary, "rehearse"}, flags), slices.Concat([]string{binary}, flags, []string{"--yes"})
	for _, command := range [][]string{nodes, rehearse, upgrade, nodes} {
		fmt.Printf("\n$ %s %s\n", filepath.Base(command[0]), strings.Join(command[1:], " "))
		cmd := l.Command(ctx, env, command[0], command[1:]...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", filepath.Base(command[0]), err)
		}
	}

	if breaches := l.Breaches(); len(breaches) > 0 {
		return fmt.Errorf("the lab saw a promise broken: %v", breaches)
	}
	fmt.Println("\nThe lab watched throughout for version skew, unbootable nodes, a lost quorum, forced evictions and deletions. It saw none.")
	return nil
}

// mutable is a writer that can be silenced.
type mutable struct {
	io.Writer
	muted atomic.Bool
}

func (m *mutable) Write(p []byte) (int, error) {
	if m.muted.Load() {
		return len(p), nil
	}
	return m.Writer.Write(p)
}
