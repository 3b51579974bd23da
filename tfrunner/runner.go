// Package tfrunner plans and applies with terraform or OpenTofu, and judges what a plan would do to a cluster.
package tfrunner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/terraform-exec/tfexec"
	tfjson "github.com/hashicorp/terraform-json"
	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/child"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// planTimeout bounds an init and a plan, on top of any wait for the state lock.
const planTimeout = time.Hour

// localOnlyParallelism is any but the default. A workspace with remote execution refuses that before it uploads anything,
// and nothing else tells it from one with local execution. A remote plan is a run that a colleague could apply.
const localOnlyParallelism = 11

// Config describes how the user runs terraform.
type Config struct {
	Layout Layout
	// Binary is a path or a name, as FindBinary returns it.
	Binary    string
	Workspace string
	// VarFiles and BackendConfig are passed on as -var-file and -backend-config.
	VarFiles      []string
	BackendConfig []string
	LockTimeout   time.Duration
	// Scratch is a private directory. Saved plans go there, since they hold secrets.
	Scratch string
	// Log receives terraform's progress, at debug level.
	Log *zap.Logger
}

// Runner runs terraform in one directory. It is not safe for concurrent use, except for Preview.
type Runner struct {
	config      Config
	initialised bool
	// launcher stands in for the binary. A preview has one of its own.
	launcher string
	// applied is set once an apply has begun, after which an errored.tfstate is known to be ours.
	applied bool
}

// Plan is a saved plan.
type Plan struct {
	Contents *tfjson.Plan
	file     string
}

// FindBinary resolves the binary that the user named or, if name is empty, terraform and then tofu.
func FindBinary(name string) (string, error) {
	binary, err := exec.LookPath(cmp.Or(name, "terraform"))
	if err != nil && name == "" {
		binary, err = exec.LookPath("tofu")
	}
	if err != nil {
		return "", fault.New(fault.Usage, "the terraform binary %q was not found", cmp.Or(name, "terraform")).
			WithFix("Install terraform or OpenTofu, name it with --terraform PATH, or use --terraform-apply external.")
	}
	return filepath.Abs(binary)
}

var narrowingFlag = regexp.MustCompile(`(?:^|[\s'"])--?(target|exclude|destroy|refresh-only|replace|refresh=false|lock=false)`)

// New checks that nothing in the environment would make a plan partial.
func New(config Config) (*Runner, error) {
	for _, variable := range []string{"TF_CLI_ARGS", "TF_CLI_ARGS_plan", "TF_CLI_ARGS_apply"} {
		if flag := narrowingFlag.FindStringSubmatch(os.Getenv(variable)); flag != nil {
			return nil, fault.New(fault.Usage, "%s adds -%s to terraform, and an upgrade needs whole, locked plans", variable, flag[1]).
				WithFix("Take it out of %s.", variable)
		}
	}
	launcher, err := child.Watched(config.Binary, config.Scratch, false)
	return &Runner{config: config, launcher: launcher}, err
}

// Plan saves a plan and reads it. Unless waitForLock is set, a locked state is at once a *LockError.
func (r *Runner) Plan(ctx context.Context, waitForLock bool) (*Plan, error) {
	lockTimeout := time.Duration(0)
	if waitForLock {
		lockTimeout = r.config.LockTimeout
	}
	if err := r.saveErroredState(ctx, lockTimeout); err != nil {
		return nil, err
	}
	return r.plan(ctx, tfexec.LockTimeout(lockTimeout.String()))
}

// saveErroredState finishes what our own apply could not do during an outage. terraform refuses to push over a newer state.
func (r *Runner) saveErroredState(ctx context.Context, lockTimeout time.Duration) error {
	file := filepath.Join(r.config.Layout.Dir, "errored.tfstate")
	if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if !r.applied {
		return fault.New(fault.Failed, "terraform could not save its state earlier, and left it in errored.tfstate").
			WithFix("Run `terraform state push errored.tfstate` in the terraform directory, and then delete that file.")
	}
	r.config.Log.Info("Saving the state that terraform left in errored.tfstate")
	err := r.command(ctx, "state push", func(terraform *tfexec.Terraform, _ *transcript) error {
		return terraform.StatePush(ctx, file, tfexec.Lock(true), tfexec.LockTimeout(lockTimeout.String()))
	})
	if err != nil {
		return err
	}
	return os.Remove(file)
}

func (r *Runner) plan(ctx context.Context, locking tfexec.PlanOption) (*Plan, error) {
	limited, cancel := context.WithTimeout(ctx, planTimeout+r.config.LockTimeout)
	defer cancel()
	if err := r.initialise(limited); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(r.config.Scratch, "plan-")
	if err != nil {
		return nil, err
	}
	plan := &Plan{file: file.Name()}
	if err := file.Close(); err != nil {
		return nil, err
	}
	options := []tfexec.PlanOption{tfexec.Out(plan.file), locking, tfexec.Parallelism(localOnlyParallelism)}
	for _, varFile := range r.config.VarFiles {
		options = append(options, tfexec.VarFile(varFile))
	}
	err = r.command(limited, "plan", func(terraform *tfexec.Terraform, output *transcript) error {
		_, err := terraform.PlanJSON(limited, output, options...)
		return err
	})
	if err != nil {
		return nil, err
	}
	return plan, r.command(limited, "show", func(terraform *tfexec.Terraform, _ *transcript) (err error) {
		plan.Contents, err = terraform.ShowPlanFile(limited, plan.file)
		return err
	})
}

// Apply applies the very file that Plan saved.
func (r *Runner) Apply(ctx context.Context, plan *Plan) error {
	r.applied = true
	return r.command(ctx, "apply", func(terraform *tfexec.Terraform, output *transcript) error {
		return terraform.ApplyJSON(ctx, output, tfexec.DirOrPlan(plan.file), tfexec.LockTimeout(r.config.LockTimeout.String()))
	})
}

// ForceUnlock releases the state lock that has this ID.
func (r *Runner) ForceUnlock(ctx context.Context, id string) error {
	return r.command(ctx, "force-unlock", func(terraform *tfexec.Terraform, _ *transcript) error {
		return terraform.ForceUnlock(ctx, id)
	})
}

func (r *Runner) initialise(ctx context.Context) error {
	if r.initialised {
		return nil
	}
	var options []tfexec.InitOption
	for _, setting := range r.config.BackendConfig {
		options = append(options, tfexec.BackendConfig(setting))
	}
	err := r.command(ctx, "init", func(terraform *tfexec.Terraform, _ *transcript) error { return terraform.Init(ctx, options...) })
	if err == nil && r.config.Workspace != "" {
		// terraform-exec drops TF_WORKSPACE, so without this we would act on whichever workspace is selected on disk.
		err = r.command(ctx, "workspace select", func(terraform *tfexec.Terraform, _ *transcript) error {
			return terraform.WorkspaceSelect(ctx, r.config.Workspace)
		})
	}
	r.initialised = err == nil
	return err
}

// command gives each call an instance of its own: an instance keeps the last writer that it was given, and `show`
// would then copy the whole plan, secrets included, into the log.
func (r *Runner) command(ctx context.Context, name string, call func(*tfexec.Terraform, *transcript) error) error {
	terraform, err := tfexec.NewTerraform(r.config.Layout.Dir, r.launcher)
	if err != nil {
		return err
	}
	if err := terraform.SetWaitDelay(state.ChildGrace); err != nil {
		return err
	}
	r.config.Log.Debug("$ terraform " + name)
	output := newTranscript(r.config)
	err = call(terraform, output)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		// The library's own error for this can panic when it is printed.
		return fmt.Errorf("terraform %s was stopped: %w", name, ctx.Err())
	case child.WasKilled(err):
		return fault.Transient(fmt.Errorf("terraform %s was killed, as it is when this program is suspended", name))
	}
	return output.failure(name, strings.TrimSpace(err.Error()))
}
