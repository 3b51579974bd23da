package state

import (
	"fmt"
	"slices"
	"time"
)

// Mode says what applies the changes that kops computes.
type Mode string

// The modes of a run.
const (
	// Direct lets kops change AWS.
	Direct Mode = "direct"
	// Terraform plans and applies what kops renders.
	Terraform Mode = "terraform"
	// External renders, and leaves the apply to the user's pipeline.
	External Mode = "terraform-external"
)

// PausePolicy says when autoscalers are paused.
type PausePolicy string

// The pause policies.
const (
	PauseAuto  PausePolicy = "auto"
	PauseEarly PausePolicy = "early"
	PauseNever PausePolicy = "never"
)

// Options are the choices that a resume reuses.
type Options struct {
	Mode             Mode             `json:"mode"`
	Terraform        TerraformOptions `json:"terraform,omitzero"`
	PauseAutoscalers PausePolicy      `json:"pauseAutoscalers"`
	Prune            bool             `json:"prune,omitempty"`
	SkipChecks       []string         `json:"skipChecks,omitempty"`
	AllowChanges     []string         `json:"allowChanges,omitempty"`
	// LifecycleOverrides are passed on to kops.
	LifecycleOverrides []string `json:"lifecycleOverrides,omitempty"`
	// Groups has the worker groups to replace, in order. If it is empty, that is all but SkipGroups.
	Groups     []string `json:"groups,omitempty"`
	SkipGroups []string `json:"skipGroups,omitempty"`
	// MaxAge is counted back from the run's start.
	MaxAge Duration `json:"maxAge,omitzero"`
	// Parallel is how many workers to replace at once, as auto, N or P%. If it is empty, kops replaces them.
	Parallel string `json:"parallel,omitempty"`
	NoHeal   bool   `json:"noHeal,omitempty"`
	// Hooks names the events that have a hook. The commands are never recorded.
	Hooks []string `json:"hooks,omitempty"`
	// GateCommands only counts them. A resume must be given as many, and each of GateQueries.
	GateCommands int      `json:"gateCommands,omitempty"`
	GateQueries  []string `json:"gateQueries,omitempty"`
	// KopsIsNamed is set if the run was given a kops binary. Its path is not recorded.
	KopsIsNamed   bool   `json:"kopsIsNamed,omitempty"`
	APIServer     string `json:"apiServer,omitempty"`
	UseKubeconfig bool   `json:"useKubeconfig,omitempty"`
	// Context names the kubeconfig context that reaches the cluster.
	Context string `json:"context,omitempty"`

	ValidationTimeout    Duration `json:"validationTimeout"`
	DrainTimeout         Duration `json:"drainTimeout"`
	ControlPlaneInterval Duration `json:"controlPlaneInterval"`
	NodeInterval         Duration `json:"nodeInterval"`
	JobTimeout           Duration `json:"jobTimeout,omitzero"`
	// JobTimeoutIsGiven is the user's consent to evict, after that time, a Job that cannot retry.
	JobTimeoutIsGiven bool     `json:"jobTimeoutIsGiven,omitempty"`
	Soak              Duration `json:"soak,omitzero"`
	Bake              Duration `json:"bake,omitzero"`
	GateTimeout       Duration `json:"gateTimeout,omitzero"`
}

// TerraformOptions describe the terraform layout. Paths are relative to the terraform directory.
type TerraformOptions struct {
	Out string `json:"out,omitempty"`
	// Program is the binary's name. A resume compares it with the one that it is given, and never runs it.
	Program   string   `json:"program,omitempty"`
	Workspace string   `json:"workspace,omitempty"`
	VarFiles  []string `json:"varFiles,omitempty"`
	// BackendFiles are -backend-config files. Of key=value settings only the keys are kept, in BackendKeys.
	BackendFiles []string `json:"backendFiles,omitempty"`
	BackendKeys  []string `json:"backendKeys,omitempty"`
	LockTimeout  Duration `json:"lockTimeout,omitzero"`
}

// Duration is a time.Duration that JSON spells as "15m0s".
type Duration struct{ time.Duration }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) (err error) {
	d.Duration, err = time.ParseDuration(string(text))
	return err
}

func (o Options) validate() error {
	if !slices.Contains([]Mode{Direct, Terraform, External}, o.Mode) {
		return fmt.Errorf("its run has the unknown mode %.40q", o.Mode)
	}
	return nil
}
