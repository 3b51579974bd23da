package cli

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/urfave/cli/v2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// isolate leaves no setting, credential or route to AWS of the developer's.
func isolate(t *testing.T) {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); regexp.MustCompile(`^(AWS|KOPS|S3|TF)_`).MatchString(name) {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HOME", t.TempDir())
	t.Setenv("TMPDIR", t.TempDir())
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("KOPS_CLUSTER_NAME", "c.example.com")
	t.Setenv("KOPS_STATE_STORE", "s3://store")
}

func run(signals <-chan os.Signal, args ...string) (code int, stdout, stderr string) {
	var out, err bytes.Buffer
	code = Run(args, signals, Streams{In: strings.NewReader(""), Out: &out, Err: &err})
	return code, out.String(), err.String()
}

func TestBadInputGetsOneLineWithCauseAndFix(t *testing.T) {
	isolate(t)
	savedPlan := filepath.Join(t.TempDir(), "plan")
	require.NoError(t, os.WriteFile(savedPlan, []byte("PK\x03\x04"), 0o600))
	for args, says := range map[string]string{
		"":                                     "no version is named",
		"--to latest":                          `"latest" is not a Kubernetes version`,
		"--to":                                 "flag needs an argument",
		"--tu 1.31.9":                          "flag provided but not defined: -tu. Did you mean --to?",
		"plna --to 1.31.9":                     `"plna" is neither a command nor a flag. Did you mean plan?`,
		"plan --to 1.31.9 c.example.com":       "Name the cluster with --name",
		"plan --via 1.30":                      "not an exact Kubernetes version",
		"status --name ../x":                   "is not a cluster's name",
		"status --state gs://b":                "is not an S3 location",
		"status -o yaml":                       "Use one of: text, json",
		"resume --drain-timeout 0":             "--drain-timeout cannot be",
		"resume --validation-timeout 15":       "with its unit",
		"resume --skip-check version-path":     "cannot be skipped",
		"resume --skip-check nonsense":         "there is no check named",
		"resume --parallel 200%":               "--parallel",
		"resume --hook later=true":             "The events are: before-control-plane",
		"resume --terraform-apply external":    "needs --terraform-dir",
		"resume --terraform-dir /no/such":      "does not exist",
		"resume --api-server https://u:p@h":    "without credentials",
		"resume --until 25:00":                 "neither a duration nor a time",
		"resume --gate=":                       "--gate is empty",
		"resume --gate-query up==0":            "has no --prometheus",
		"resume --prometheus host:9090":        "NAMESPACE/SERVICE:PORT",
		"resume --notify hooks.example/T0":     "--notify is not an http or https URL. Give",
		"completion csh":                       "Use one of: bash, zsh, fish",
		"completion bash --config a.yaml":      "This command takes no flags.",
		"report --format pdf":                  "Use one of: markdown, html",
		"status --config /no/such.yaml":        "no such file",
		"status --config /":                    "is a directory",
		"status --config /dev/zero":            "too large (over 1 MiB)",
		"--to 1.31.9 --spec a.yaml":            "only plan takes --spec",
		"plan --spec /no/such.yaml":            "no such file",
		"plan --spec /dev/zero":                "too large",
		"check-plan":                           "takes one FILE",
		"check-plan " + savedPlan:              "is a saved plan, not its JSON form",
		"check-plan -":                         "not a whole terraform plan",
		"--verbose plan --state s3://bucket//": "no usable AWS credentials",
	} {
		code, stdout, stderr := run(nil, strings.Fields(args)...)
		require.Equal(t, 2, code, args)
		require.Empty(t, stdout, args)
		require.Regexp(t, `^Error: [^\n]+\. [^\n]+\n$`, stderr, args)
		require.Contains(t, stderr, says, args)
	}
	left, err := os.ReadDir(os.Getenv("TMPDIR"))
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestFailureIsOneJSONDocument(t *testing.T) {
	isolate(t)
	_, stdout, _ := run(nil, "--output", "json", "plan", "--to", "x")
	var document struct{ Error struct{ ExitCode int } }
	require.NoError(t, json.Unmarshal([]byte(stdout), &document))
	require.Equal(t, 2, document.Error.ExitCode)
}

// optionsFrom applies a command line to the options that a run recorded.
func optionsFrom(t *testing.T, recorded state.Options, args ...string) (state.Options, settings) {
	t.Helper()
	return optionsOf(t, cmdResume, recorded, args...)
}

func optionsOf(t *testing.T, command string, recorded state.Options, args ...string) (state.Options, settings) {
	t.Helper()
	var read settings
	app := &cli.App{Name: command, Flags: flagsFor(cmdResume), DisableSliceFlagSeparator: true, Action: func(flags *cli.Context) error {
		r := &reader{flags: flags}
		r.config, r.err = applyConfig(flags)
		read = r.settings()
		return r.err
	}}
	require.NoError(t, app.Run(append([]string{program}, args...)))
	read.request.Override(&recorded)
	return recorded, read
}

func TestFlagsBeatVariablesWhichBeatTheJournal(t *testing.T) {
	isolate(t)
	recorded := upgrade.DefaultOptions()
	recorded.Prune, recorded.NodeInterval.Duration, recorded.AllowChanges = true, time.Hour, []string{"a"}
	t.Setenv("KOPS_SAFE_UPGRADE_DRAIN_TIMEOUT", "1m")
	t.Setenv("KOPS_SAFE_UPGRADE_VALIDATION_TIMEOUT", "1m")
	t.Setenv("KOPS_SAFE_UPGRADE_PRUNE", "")
	t.Setenv("KOPS_SAFE_UPGRADE_HOOK", "after-nodes=one\nbefore-nodes=two\n")

	options, read := optionsFrom(t, recorded, "--drain-timeout=2m", "--allow-change", "Rule/port=1, 2", "--heal=false")

	want := recorded
	want.DrainTimeout.Duration, want.ValidationTimeout.Duration = 2*time.Minute, time.Minute
	want.AllowChanges, want.Hooks, want.NoHeal = []string{"Rule/port=1, 2", "a"}, []string{"after-nodes", "before-nodes"}, true
	require.Equal(t, want, options)
	require.Equal(t, []string{"two"}, read.hooks["before-nodes"])
}

func TestGoingBackNeverPrunes(t *testing.T) {
	isolate(t)
	t.Setenv("KOPS_SAFE_UPGRADE_PRUNE", "true")
	for command, want := range map[string]bool{cmdResume: true, cmdAbort: false, cmdRollback: false} {
		options, _ := optionsOf(t, command, upgrade.DefaultOptions())
		require.Equal(t, want, options.Prune, command)
	}
}

func TestJournalGetsNoAbsolutePathAndNoBackendValue(t *testing.T) {
	isolate(t)
	repo := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(repo, "live"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(repo, "prod.tfvars"), nil, 0o600))
	options, _ := optionsFrom(t, upgrade.DefaultOptions(), "--terraform-dir", repo+"/live", "--terraform-out", repo,
		"--terraform-var-file", repo+"/prod.tfvars", "--terraform-backend-config", "secret_key=hunter2", "--terraform", "/no/tofu")
	require.Equal(t, state.TerraformOptions{
		Out: "..", VarFiles: []string{"../prod.tfvars"}, BackendKeys: []string{"secret_key"}, LockTimeout: state.Duration{Duration: defaultLockTimeout},
	}, options.Terraform)
}

func TestFirstSignalExits130(t *testing.T) {
	isolate(t)
	signals := make(chan os.Signal, 1)
	store := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		signals <- syscall.SIGTERM
		<-request.Context().Done()
	}))
	defer store.Close()
	t.Setenv("AWS_ENDPOINT_URL", store.URL)
	t.Setenv("AWS_ACCESS_KEY_ID", "a")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "b")
	var stderr lockedBuffer
	require.Equal(t, 130, Run([]string{"status"}, signals, Streams{Out: &stderr, Err: &stderr}))
	require.Contains(t, stderr.String(), "Stopped: interrupted.")
}

func TestSecondSignalDoesNotWait(t *testing.T) {
	isolate(t)
	signals := make(chan os.Signal, 2)
	// The command is stuck in a read that no signal ends.
	stuck := stuckReader{signals: signals, released: t.Context().Done()}
	var stderr lockedBuffer
	require.Equal(t, 130, Run([]string{"check-plan", "-"}, signals, Streams{In: stuck, Out: &stderr, Err: &stderr}))
}

// A terminal that closes sends one hang-up, and its shell passes on another.
func TestASecondHangUpStillWaits(t *testing.T) {
	isolate(t)
	signals := make(chan os.Signal)
	input := readerFunc(func([]byte) (int, error) {
		for range 3 {
			select {
			case signals <- syscall.SIGHUP:
			case <-t.Context().Done():
			}
		}
		return 0, os.ErrClosed
	})
	var stderr lockedBuffer
	Run([]string{"check-plan", "-"}, signals, Streams{In: input, Out: &stderr, Err: &stderr})
	require.Regexp(t, "Error:|Stopped:", stderr.String(), "the command has come to its end")
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type stuckReader struct {
	signals  chan<- os.Signal
	released <-chan struct{}
}

func (r stuckReader) Read([]byte) (int, error) {
	r.signals <- syscall.SIGINT
	r.signals <- syscall.SIGINT
	<-r.released
	return 0, os.ErrClosed
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
