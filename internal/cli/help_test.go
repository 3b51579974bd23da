package cli

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "write the commands and flags into docs/cli.md, and what is new into testdata/promised.txt")

func sentence(usage string) string { return strings.ToUpper(usage[:1]) + usage[1:] }

func TestManualListsEveryCommandAndFlag(t *testing.T) {
	tables := map[string]string{"commands": "| Command | Does |\n|---|---|\n", "flags": "| Flag | Meaning |\n|---|---|\n"}
	for _, c := range commandSpecs() {
		name := strings.TrimSpace(c.name + " " + c.operand)
		if c.name == cmdUpgrade {
			name = "--to VERSION"
		}
		tables["commands"] += fmt.Sprintf("| `%s` | %s |\n", name, sentence(c.usage))
	}
	for _, f := range flagSpecs {
		name, usage := strings.TrimSpace("--"+f.name+" "+f.placeholder()), strings.NewReplacer("`", "", "$", "").Replace(f.usage)
		tables["flags"] += fmt.Sprintf("| `%s`%s | %s |\n", name, map[bool]string{true: " …"}[f.kind.repeats], sentence(usage))
	}
	const page = "../../docs/cli.md"
	written, err := os.ReadFile(page)
	require.NoError(t, err)
	want := written
	for name, table := range tables {
		want = regexp.MustCompile(`(?s)(<!-- `+name+`: [^>]*-->\n).*(<!-- end of `+name+`)`).ReplaceAll(want, []byte("${1}"+table+"${2}"))
		require.Contains(t, string(want), table)
	}
	if *update {
		require.NoError(t, os.WriteFile(page, want, 0o644))
		return
	}
	require.Equal(t, string(want), string(written), "run: go test ./internal/cli -update")
}

func TestHelpHasExamplesThatUseRealFlags(t *testing.T) {
	isolate(t)
	for _, c := range commandSpecs() {
		code, help, _ := run(nil, strings.Fields(c.name+" --help")...)
		require.Zero(t, code)
		require.Contains(t, help, "EXAMPLES:\n   "+program+" "+c.examples[0].args)
		require.NotContains(t, help, "[ --")
		for _, e := range c.examples {
			for _, used := range regexp.MustCompile(`--([a-z-]+)`).FindAllStringSubmatch(e.args, -1) {
				require.True(t, slices.ContainsFunc(flagSpecs, func(f flagSpec) bool { return f.name == used[1] && slices.Contains(f.commands, c.name) }), e.args)
			}
		}
	}
}

func TestVersionNamesTheCommit(t *testing.T) {
	release, commit = "v1.2.3", "0123abc"
	defer func() { release, commit = "", "" }()
	_, stdout, _ := run(nil, "--version")
	require.Contains(t, stdout, "kops-safe-upgrade version v1.2.3, commit 0123abc, go1.")
}

func TestCompletionInEachShell(t *testing.T) {
	isolate(t)
	t.Setenv("KOPS_CLUSTER_NAME", "")
	// Each prints what its shell offers at the end of $LINE. zsh completes only on a terminal, so there the script is just loaded.
	drivers := map[string]string{
		"bash": `read -ra COMP_WORDS <<<"$LINE"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _kops_safe_upgrade; echo "${COMPREPLY[@]}"`,
		"fish": `complete -C $LINE | string replace -r '\t.*' ''`,
		"zsh":  `echo $_comps[kops-safe-upgrade]`,
	}
	for _, shell := range shells {
		t.Run(shell, func(t *testing.T) {
			code, script, _ := run(nil, "completion", shell)
			require.Zero(t, code)
			if _, err := exec.LookPath(shell); err != nil {
				t.Skip(shell + " is not installed")
			}
			cases := map[string]string{"rep": "report", "status --wa": "--watch", "resume --wa": "--wait", "report --format h": "html", "--skip-check bare": "bare-pods"}
			if shell == "zsh" {
				script, cases = "autoload -U compinit; compinit -uD\n"+script, map[string]string{"": "_kops-safe-upgrade"}
			}
			for line, offer := range cases {
				cmd := exec.CommandContext(t.Context(), shell, "-c", script+"\n"+drivers[shell])
				cmd.Env = append(os.Environ(), "LINE="+program+" "+line)
				offered, err := cmd.Output()
				require.NoError(t, err)
				require.Equal(t, offer+"\n", string(offered), line)
			}
		})
	}
}
