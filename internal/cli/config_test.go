package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
)

func configFile(t *testing.T, text string) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	path := filepath.Join(dir, "upgrade.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestConfigIsReadAsWritten(t *testing.T) {
	isolate(t)
	const text = `---
# The team's settings.
to: 1.30
via: [1.28.15, "1.29.10"]
yes: yes
heal: off
parallel: 25%
skip-check: bare-pods
drain-timeout: &patience 1h
validation-timeout: *patience
terraform-dir: .
kops: ./kops
hook:
  - |
    after-nodes=one
    two
`
	for _, variant := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), text + "---\n"} {
		path := configFile(t, variant)
		options, read := optionsFrom(t, upgrade.DefaultOptions(), "--config", path)
		require.Equal(t, "1.30", read.request.Target.String())
		require.Equal(t, "1.29.10", read.request.Via[1].String())
		require.True(t, read.yes && options.NoHeal)
		require.Equal(t, "25%", options.Parallel)
		require.Equal(t, []string{"bare-pods"}, options.SkipChecks)
		require.Equal(t, time.Hour, options.ValidationTimeout.Duration)
		require.Equal(t, []string{filepath.Dir(path), filepath.Dir(path) + "/kops"}, []string{read.terraform.dir, read.kops}, "paths start at the file")
		require.Equal(t, []string{"one\ntwo"}, read.hooks["after-nodes"])
	}
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	isolate(t)
	path := configFile(t, "name: other.example.com\ndrain-timeout: 1m\nvalidation-timeout: 1m\nsoak: 1m\nprune: true\nyes: true\nskip-check: [bare-pods]\n")
	t.Setenv("KOPS_SAFE_UPGRADE_CONFIG", path)
	t.Setenv("KOPS_SAFE_UPGRADE_DRAIN_TIMEOUT", "2m")
	t.Setenv("KOPS_SAFE_UPGRADE_VALIDATION_TIMEOUT", "2m")
	t.Setenv("KOPS_SAFE_UPGRADE_PRUNE", "false")

	options, read := optionsFrom(t, upgrade.DefaultOptions(), "--drain-timeout=3m", "--skip-check=local-data", "-y=false")
	require.Equal(t, []float64{3, 2, 1}, []float64{options.DrainTimeout.Minutes(), options.ValidationTimeout.Minutes(), options.Soak.Minutes()})
	require.False(t, options.Prune || read.yes)
	require.Equal(t, []string{"local-data"}, options.SkipChecks)
	require.Equal(t, "c.example.com", read.cluster)

	_, _, stderr := run(nil, "status")
	require.Contains(t, stderr, "KOPS_CLUSTER_NAME is c.example.com, which beats name: other.example.com in "+path+":1.")
}

func TestConfigTakesEveryFlag(t *testing.T) {
	for _, f := range flagSpecs {
		settings, err := readConfig(configFile(t, f.name+": true"))
		if f.name == "config" {
			require.ErrorContains(t, err, "cannot name another")
		} else {
			require.NoError(t, err)
			require.Equal(t, []string{"true"}, settings[0].values)
		}
	}
}

func TestBadConfigIsRefusedWithItsPlace(t *testing.T) {
	isolate(t)
	for text, says := range map[string]string{
		"to: 1.31\ndrain_timout: 1h":   `upgrade.yaml:2: there is no setting "drain_timout". Did you mean drain-timeout?`,
		"terraformDir: x":              "Did you mean terraform-dir?",
		"--to: 1.31":                   "Did you mean to?",
		"colour: red":                  `"colour". The keys are`,
		"to: 1.31\nto: 1.32":           "upgrade.yaml:2: to is set twice",
		"\nsoak: 15":                   "upgrade.yaml:2: --soak cannot be",
		"to: [1.31]":                   "to takes one value",
		"yes: maybe":                   "Write true or false",
		"hook: {after-nodes: ./smoke}": `- "EVENT=COMMAND"`,
		"# nothing":                    "has no settings",
		"- to":                         "not a list of settings",
		"to: 1.31\n---\nto: 1.32":      "upgrade.yaml:2: a second YAML document",
		"to: 1.31\n\tsoak: 1m":         "line 2",
		"\"\\e[2J\": 1":                `"\x1b[2J"`,
	} {
		code, stdout, stderr := run(nil, "plan", "--config", configFile(t, text))
		require.Equal(t, 2, code, text)
		require.Empty(t, stdout, text)
		require.Regexp(t, `^Error: [^\n]+\n$`, stderr, text)
		require.Contains(t, stderr, says, text)
	}
}

func TestLookingNeedsNoneOfTheTeamsFiles(t *testing.T) {
	isolate(t)
	path := configFile(t, "terraform-dir: infra\nterraform-out: out\nterraform-var-file: prod.tfvars\nterraform-backend-config: backend.hcl\n")
	for _, command := range []string{"status", "report", "unlock", "diagnose"} {
		_, _, stderr := run(nil, command, "--config", path)
		require.Contains(t, stderr, "no usable AWS credentials", command)
		_, _, stderr = run(nil, command, "--config", configFile(t, "terraform-apply: external\n"))
		require.Contains(t, stderr, "no usable AWS credentials", command)
	}
	for _, command := range []string{"--to=1.31.9", "plan", "resume", "abort"} {
		_, _, stderr := run(nil, command, "--config", path)
		require.Contains(t, stderr, "infra does not exist. Give the path from that file's folder.", command)
	}
}

func TestAliasesCannotBlowUpAConfig(t *testing.T) {
	for _, text := range []string{
		"hook: [&a " + strings.Repeat("x", 500_000) + strings.Repeat(", *a", 100) + "]",
		"skip-check: [&a x" + strings.Repeat(", *a", 200_000) + "]",
	} {
		_, err := readConfig(configFile(t, text))
		require.ErrorContains(t, err, "has more than 10000 values, or more than 1 MiB")
	}
}

func TestOnlyPathsStartAtTheConfigsFolder(t *testing.T) {
	for setting, want := range map[[2]string]string{
		{"binaries", "bin"}: "/team/bin", {"terraform-var-file", "a.tfvars"}: "/team/a.tfvars", {"spec", "-"}: "-",
		{"kops", "bin/kops"}: "/team/bin/kops", {"terraform", "tofu"}: "tofu",
		{"terraform-backend-config", "b.hcl"}: "/team/b.hcl", {"terraform-backend-config", "key=a/b"}: "key=a/b",
		{"gate", "./check"}: "./check",
	} {
		require.Equal(t, want, fromFolder("/team", specOf(setting[0]), setting[1]), setting)
	}
}
