//go:build e2e

package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// binary is the product: the one that LAB_BINARY names, or else one built as a user would build it.
var binary = os.Getenv("LAB_BINARY")

// scratch is a directory that lasts for all of the tests.
var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "kops-safe-upgrade-e2e-"); err != nil {
		panic(err)
	}
	code := 1
	if err := buildTool(); err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = m.Run()
	}
	_ = os.RemoveAll(scratch)
	os.Exit(code)
}

func buildTool() error {
	if binary != "" {
		return nil
	}
	binary = filepath.Join(scratch, "kops-safe-upgrade")
	if output, err := exec.Command("go", "build", "-o", binary, "..").CombinedOutput(); err != nil {
		return fmt.Errorf("building the tool: %w\n%s", err, output)
	}
	return nil
}

// slow marks a scenario that only `make e2e-all` runs.
func slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("left to make e2e-all")
	}
}

// needsOlderKops marks a scenario about a change from one release of kops to another.
func needsOlderKops(t *testing.T) {
	t.Helper()
	if !lab.HasKops("1.32.0") || !lab.HasKops("1.36.2") {
		t.Skip("needs kops 1.32.0 and 1.36.2: run e2e/install-tools.sh older")
	}
}

// withAPIServerGroup adds one where it can. It needs gossip, which kops 1.37 no longer has.
func withAPIServerGroup(t *testing.T, options lab.Options) lab.Options {
	t.Helper()
	if !lab.HasKops("1.36.2") {
		t.Log("the cluster has no APIServer-role group, which needs kops 1.36.2: run e2e/install-tools.sh older")
		return options
	}
	options.KopsVersion, options.APIServerNodes = "1.36.2", 1
	return options
}

// kopsPosingAs returns the path of the lab's kops, but for the version that it reports.
func kopsPosingAs(t *testing.T, version string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kops")
	script := "#!/bin/sh\nif [ \"$1\" = version ]; then echo " + version + "; else exec kops \"$@\"; fi\n"
	require.NoError(t, os.WriteFile(path, []byte(script), 0o700))
	return path
}

// withOnPath returns an environment in which a name runs a script.
func withOnPath(t *testing.T, env []string, name, script string) []string {
	t.Helper()
	dir, path := t.TempDir(), ""
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o700))
	for _, variable := range env {
		if value, isPath := strings.CutPrefix(variable, "PATH="); isPath {
			path = value
		}
	}
	return append(slices.Clone(env), "PATH="+dir+":"+path)
}

// withTool is for a shell that calls the product by its name.
func withTool(t *testing.T, env []string) []string {
	return withOnPath(t, env, "kops-safe-upgrade", "exec '"+binary+`' "$@"`)
}

// operator runs the product against a lab.
type operator struct {
	t   *testing.T
	lab *lab.Lab
	env []string
	// dir is the working directory. If it is empty, each command gets a new one.
	dir string
	// binary is the build that is run. If it is empty, that is the product as it is now.
	binary string
}

func newOperator(t *testing.T, l *lab.Lab) *operator {
	env := l.OperatorEnv()
	if l.TerraformDir != "" {
		env = append(env, "KOPS_SAFE_UPGRADE_TERRAFORM_DIR="+l.TerraformDir)
	}
	return &operator{t: t, lab: l, env: env}
}

// with returns an operator who also has these variables.
func (o *operator) with(variables ...string) *operator {
	other := *o
	other.env = slices.Concat(o.env, variables)
	return &other
}

// withShortPauses cuts kops's pauses to a little more than a lab machine's boot, for runs that leave the rolls to it.
func (o *operator) withShortPauses() *operator {
	return o.with("KOPS_SAFE_UPGRADE_CONTROL_PLANE_INTERVAL=8s", "KOPS_SAFE_UPGRADE_NODE_INTERVAL=6s")
}

func (o *operator) withKops(version string) *operator {
	env, err := o.lab.EnvWithKops(version)
	require.NoError(o.t, err)
	return o.with(env...)
}

// process is one run of the product.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	home, tmp      string
	stdout, stderr transcript
	exited         chan struct{}
}

// transcript can be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// start runs the product as on a machine that has never seen it: with an empty home and an empty temporary directory.
func (o *operator) start(args ...string) *process {
	o.t.Helper()
	p := &process{t: o.t, home: o.t.TempDir(), exited: make(chan struct{})}
	// terraform's providers put sockets here, and a socket's path must be short.
	tmp, err := os.MkdirTemp("", "ksu")
	require.NoError(o.t, err)
	p.tmp = tmp
	p.cmd = o.lab.Command(o.t.Context(), slices.Concat(o.env, []string{"HOME=" + p.home, "TMPDIR=" + p.tmp}), cmp.Or(o.binary, binary), args...)
	p.cmd.Dir = o.dir
	if o.dir == "" {
		p.cmd.Dir = o.t.TempDir()
	}
	o.t.Log("$ kops-safe-upgrade " + strings.Join(args, " "))
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, io.MultiWriter(&p.stderr, o.t.Output())
	require.NoError(o.t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // The exit code is read from ProcessState.
	}()
	o.t.Cleanup(func() {
		<-p.exited
		if !o.t.Failed() {
			require.NoError(o.t, os.RemoveAll(tmp))
		}
	})
	return p
}

// run runs the product to its end, and requires an exit code.
func (o *operator) run(exitCode int, args ...string) *process {
	o.t.Helper()
	return o.start(args...).exits(exitCode)
}

func (p *process) exits(code int) *process {
	p.t.Helper()
	<-p.exited
	require.Equal(p.t, code, p.cmd.ProcessState.ExitCode(), "the exit code of %v, which printed:\n%s", p.cmd.Args[1:], &p.stdout)
	require.NoFileExists(p.t, filepath.Join(p.home, ".kube", "config"), "the user's kubeconfig is never written")
	return p
}

func (p *process) awaitEnd() *process {
	<-p.exited
	return p
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// says waits for a text in the progress.
func (p *process) says(text string) *process {
	p.t.Helper()
	awaitCondition(p.t, text, func() bool { return p.hasExited() || strings.Contains(p.stderr.String(), text) })
	require.Contains(p.t, p.stderr.String(), text)
	return p
}

// document is the documented JSON, spelled out here so that a change to it breaks a test.
type document struct {
	Kind          string   `json:"kind"`
	GroupsLeft    []string `json:"groupsLeft"`
	State         string   `json:"state"`
	From          string   `json:"from"`
	To            string   `json:"to"`
	NothingToDo   bool     `json:"nothingToDo"`
	ScalingPaused bool     `json:"scalingPaused"`
	Paused        struct {
		Cause string `json:"cause"`
		By    string `json:"by"`
	} `json:"pause"`
	Window struct {
		Fitting      int `json:"fitting"`
		Replacements int `json:"replacements"`
	} `json:"window"`
	Checks []struct {
		ID      string `json:"id"`
		Result  string `json:"result"`
		Message string `json:"message"`
		Fix     string `json:"fix"`
		Hop     string `json:"hop"`
	} `json:"checks"`
	Settings []setting `json:"settings"`
	Changes  []struct {
		Address string `json:"address"`
		Kind    string `json:"kind"`
		Reason  string `json:"reason"`
		Fix     string `json:"fix"`
	} `json:"changes"`
	Steps []struct {
		ID    string `json:"id"`
		State string `json:"state"`
	} `json:"steps"`
	Restore []struct {
		Text     string   `json:"text"`
		Commands []string `json:"commands"`
	} `json:"restore"`
	Error struct {
		ExitCode int    `json:"exitCode"`
		Message  string `json:"message"`
		Next     string `json:"next"`
		Log      string `json:"log"`
	} `json:"error"`
}

type setting struct {
	Name  string `json:"name"`
	Cause string `json:"cause"`
	From  string `json:"from"`
	To    string `json:"to"`
}

func (p *process) json() document {
	p.t.Helper()
	var d document
	require.NoError(p.t, json.Unmarshal([]byte(p.stdout.String()), &d), "standard output is one JSON document")
	return d
}

func (d document) stepIDs() []string {
	var ids []string
	for _, step := range d.Steps {
		ids = append(ids, step.ID)
	}
	return ids
}

// results maps each check's ID to its worst result.
func (d document) results() map[string]string {
	results := map[string]string{}
	for _, check := range d.Checks {
		if results[check.ID] == "" || check.Result != "pass" {
			results[check.ID] = check.Result
		}
	}
	return results
}

func (d document) fix(id string) string {
	for _, check := range d.Checks {
		if check.ID == id {
			return check.Fix
		}
	}
	return ""
}
