package kopsclient

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/child"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// readTimeout bounds a kops command that changes nothing. kops itself retries a failing task for ten minutes.
const readTimeout = 15 * time.Minute

// Config says which kops to run, and on what.
type Config struct {
	// Binary is a path, or a name to look for in PATH.
	Binary  string
	Cluster string
	// StateStore is the store's URL, and Store reads the cluster in it.
	StateStore string
	Store      *Store
	// APIServer and UseKubeconfig are passed on as --api-server and --use-kubeconfig.
	APIServer     string
	UseKubeconfig bool
	// Context, if set, is how the user reaches the API, in place of those two.
	Context *Context
	// LifecycleOverrides are given to every update.
	LifecycleOverrides []string
	// Scratch is a private directory.
	Scratch string
	// Log receives what kops writes to standard error, at debug level.
	Log *zap.Logger
}

// Client runs kops on one cluster.
type Client struct {
	config  Config
	release string
	version model.Version
	// extraEnv overrides the user's environment.
	extraEnv []string
}

// New finds the binary and asks it for its version.
func New(ctx context.Context, config Config) (*Client, error) {
	binary, err := exec.LookPath(config.Binary)
	if err != nil {
		return nil, fault.New(fault.Usage, "the kops binary %q was not found", config.Binary).WithFix("Install kops, or name it with --kops PATH.")
	}
	config.Binary = binary
	client := &Client{config: config}
	stdout, err := client.read(ctx, "version", "--short")
	if err == nil {
		client.release = strings.TrimSpace(string(stdout))
		client.version, err = model.ParseVersion(client.release)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, fault.New(fault.Usage, "%s does not report a kops version: %w", binary, err).WithFix("Name the real kops with --kops PATH.")
	}
	if config.Context != nil {
		client.useContext(*config.Context)
		return client, nil
	}
	for _, flag := range []struct {
		name  string
		given bool
		since model.Version
	}{
		{"--api-server", config.APIServer != "", apiServerSince},
		{"--use-kubeconfig", config.UseKubeconfig, useKubeconfigSince},
	} {
		if flag.given && client.version.Before(flag.since) {
			return nil, fault.New(fault.Usage, "kops %s has no %s", client.release, flag.name).WithFix("Use kops %s or later.", flag.since)
		}
	}
	return client, nil
}

// Release is the binary's exact version, with any suffix.
func (c *Client) Release() string { return c.release }

// Version is the binary's version.
func (c *Client) Version() model.Version { return c.version }

// on adds the cluster to a command. Without --name, kops would fall back to the current kubeconfig context.
func (c *Client) on(args ...string) []string {
	return slices.Concat(args, []string{"--name=" + c.config.Cluster, "--state=" + c.config.StateStore})
}

// apiAccess are the flags of a command that talks to the Kubernetes API.
func (c *Client) apiAccess() []string {
	var args []string
	if c.config.APIServer != "" {
		args = append(args, "--api-server="+c.config.APIServer)
	}
	if c.config.UseKubeconfig {
		args = append(args, "--use-kubeconfig")
	}
	return args
}

// read runs a command that changes nothing.
func (c *Client) read(ctx context.Context, args ...string) ([]byte, error) {
	limited, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	stdout, err := c.execute(limited, command{args: args, readOnly: true})
	// A session can end under any request, and the checks have no other retry.
	if errors.Is(err, fault.ErrExpired) {
		stdout, err = c.execute(limited, command{args: args, readOnly: true})
	}
	if ctx.Err() == nil && limited.Err() != nil {
		return nil, fmt.Errorf("kops %s did not finish within %s", args[0], readTimeout)
	}
	return stdout, err
}

// write runs a command that may change something.
func (c *Client) write(ctx context.Context, args ...string) error {
	_, err := c.execute(ctx, command{args: args})
	return err
}

type command struct {
	args     []string
	readOnly bool
	// onLine receives each line of standard error. An error from it stops kops, and is the result.
	onLine func(line string) error
}

// execute returns standard output and never logs it: a dry run prints user data, which can hold keys.
func (c *Client) execute(ctx context.Context, run command) ([]byte, error) {
	env := os.Environ()
	if !c.config.UseKubeconfig {
		// Whatever kops does to a kubeconfig, it is not the user's.
		env = append(env, "KUBECONFIG="+filepath.Join(c.config.Scratch, "unused-kubeconfig"))
	}
	env = append(env, c.extraEnv...)
	c.config.Log.Debug("$ kops " + strings.Join(run.args, " "))

	stoppable, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var report errorReport
	watch := sentinel{command: run.args[0], warn: func(message string) { c.config.Log.Warn(message) }, shown: map[string]bool{}}
	onStderr := func(line string) {
		c.config.Log.Debug("kops: " + line)
		report.add(line)
		err := watch.read(line)
		if err == nil && run.onLine != nil {
			err = run.onLine(line)
		}
		if err != nil {
			stop(err)
		}
	}
	began := time.Now()
	stdout, err := child.Run(stoppable, child.Command{Path: c.config.Binary, Args: run.args, Env: env, ReadOnly: run.readOnly, OnStderr: onStderr})
	c.config.Log.Debug(fmt.Sprintf("kops %s took %.2f s", run.args[0], time.Since(began).Seconds()))
	_, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case ctx.Err() == nil && stoppable.Err() != nil:
		return nil, context.Cause(stoppable)
	case child.WasKilled(err):
		return nil, fault.Transient(fmt.Errorf("kops %s was killed, as it is when this program is suspended", run.args[0]))
	case exited:
		return stdout, report.err(run.args[0], err)
	}
	return stdout, err
}
