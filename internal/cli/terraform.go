package cli

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/tfrunner"
)

const defaultLockTimeout = 5 * time.Minute

// terraformSettings are those that the journal must not hold: a program, an absolute path, and values that may be secret.
type terraformSettings struct {
	dir             string
	binary          string
	backendSettings []string
}

func (r *reader) terraform() terraformSettings {
	settings := terraformSettings{binary: r.text("terraform")}
	apply := r.choice("terraform-apply")
	if r.text("terraform-dir") == "" {
		for _, name := range []string{"terraform-apply", "terraform-out", "terraform-workspace"} {
			if r.text(name) != "" && r.uses(name) {
				r.fail(name, fault.New(fault.Usage, "--%s needs --terraform-dir", name).WithFix("Name the directory in which terraform runs."))
			}
		}
		return settings
	}
	settings.dir = r.existing("terraform-dir", r.text("terraform-dir"), true)
	// Paths on the command line are relative to the working directory, and are recorded relative to terraform's.
	recordable := func(path string) string {
		relative, _ := filepath.Rel(settings.dir, path)
		return relative
	}

	var given state.TerraformOptions
	if out := r.text("terraform-out"); out != "" {
		given.Out = recordable(r.existing("terraform-out", out, true))
	}
	for _, file := range r.list("terraform-var-file", "") {
		given.VarFiles = append(given.VarFiles, recordable(r.existing("terraform-var-file", file, false)))
	}
	for _, setting := range r.list("terraform-backend-config", "") {
		if key, _, isPair := strings.Cut(setting, "="); isPair {
			given.BackendKeys, settings.backendSettings = append(given.BackendKeys, key), append(settings.backendSettings, setting)
		} else {
			given.BackendFiles = append(given.BackendFiles, recordable(r.existing("terraform-backend-config", setting, false)))
		}
	}
	given.Workspace = cmp.Or(r.text("terraform-workspace"), os.Getenv("TF_WORKSPACE"))
	if binary, err := tfrunner.FindBinary(settings.binary); err == nil {
		given.Program = filepath.Base(binary)
	}
	lockTimeout, lockTimeoutGiven := r.duration("terraform-lock-timeout", 0)

	r.override(true, func(o *state.Options) {
		if o.Mode == state.Direct {
			o.Mode, o.Terraform.LockTimeout.Duration = state.Terraform, defaultLockTimeout
		}
		o.Mode = cmp.Or(map[string]state.Mode{"auto": state.Terraform, "external": state.External}[apply], o.Mode)
		mergeTerraform(&o.Terraform, given, settings.binary != "")
	})
	r.override(lockTimeoutGiven, func(o *state.Options) { o.Terraform.LockTimeout.Duration = lockTimeout })
	return settings
}

func mergeTerraform(recorded *state.TerraformOptions, given state.TerraformOptions, programNamed bool) {
	recorded.Out, recorded.Workspace = cmp.Or(given.Out, recorded.Out), cmp.Or(given.Workspace, recorded.Workspace)
	if programNamed || recorded.Program == "" {
		recorded.Program = given.Program
	}
	if len(given.VarFiles) > 0 {
		recorded.VarFiles = given.VarFiles
	}
	if len(given.BackendFiles)+len(given.BackendKeys) > 0 {
		recorded.BackendFiles, recorded.BackendKeys = given.BackendFiles, given.BackendKeys
	}
}

// layout says where terraform runs. The journal never supplies that directory, since what is in it gets run.
func (t terraformSettings) layout(options state.Options) (tfrunner.Layout, error) {
	if t.dir == "" {
		return tfrunner.Layout{}, fault.New(fault.Usage, "the run uses terraform, and needs its code").WithFix("Pass --terraform-dir DIR.")
	}
	layout := tfrunner.Layout{Dir: t.dir, Out: filepath.Join(t.dir, options.Terraform.Out)}
	if info, err := os.Stat(layout.Out); err != nil || !info.IsDir() {
		return tfrunner.Layout{}, fault.New(fault.Usage, "the run renders into %s, which is not there", layout.Out).WithFix("Pass --terraform-out DIR.")
	}
	return layout, nil
}

func (t terraformSettings) runner(layout tfrunner.Layout, options state.TerraformOptions, scratch string, log *zap.Logger) (*tfrunner.Runner, error) {
	binary, err := tfrunner.FindBinary(t.binary)
	if err != nil {
		return nil, err
	}
	if options.Program != "" && filepath.Base(binary) != options.Program {
		return nil, fault.New(fault.Usage, "the run was started with %s, not %s", options.Program, filepath.Base(binary)).
			WithFix("Name the binary with --terraform PATH.")
	}
	if len(options.BackendKeys) > 0 && len(t.backendSettings) == 0 {
		return nil, fault.New(fault.Usage, "the run was started with the backend settings %s, whose values are not recorded", strings.Join(options.BackendKeys, ", ")).
			WithFix("Pass them again with --terraform-backend-config KEY=VALUE.")
	}
	return tfrunner.New(tfrunner.Config{
		Layout: layout, Binary: binary, Workspace: options.Workspace, VarFiles: options.VarFiles,
		BackendConfig: slices.Concat(options.BackendFiles, t.backendSettings), LockTimeout: options.LockTimeout.Duration,
		Scratch: scratch, Log: log,
	})
}
