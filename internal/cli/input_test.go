package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// accepted is how far a command gets in these tests if its input is in order.
const accepted = "no usable AWS credentials"

func TestConfigRefusesWhatYAMLWouldChange(t *testing.T) {
	isolate(t)
	asUTF16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("soak: 1m\r\ngate: ! grep -q firing alerts")
	require.NoError(t, err)
	const tag = `gate: YAML takes "!" for a tag`
	for text, says := range map[string]string{
		"gate: ! grep -q firing alerts":                 "upgrade.yaml:1: " + tag,
		"\ufeffgate: ! grep -q firing alerts":           tag,
		asUTF16:                                         "upgrade.yaml:2: " + tag,
		"soak: 1m\rgate: ! false":                       "upgrade.yaml:2: " + tag,
		"# a\u2028\ngate: ! false":                      tag,
		"gate:\n  - ./check\n  - ! grep -q a b":         tag,
		"gate: [é, ! false]":                            tag,
		"gate: !grep -q firing alerts":                  tag,
		"gate: ! 'false'":                               tag,
		"gate: ! [ -e stop ]":                           tag,
		"gate: &a ! false":                              tag,
		"gate: &a # shared\n  ! false":                  tag,
		"gate: !!binary ZmFsc2U=":                       tag,
		"gate: !!null ./check":                          tag,
		"soak: !env SOAK":                               `soak: YAML takes "!" for a tag`,
		"gate: [ true = false ]":                        `takes "[ ... ]" for a list`,
		"gate:\n  - ./check-a\n    - ./check-b":         "joins its lines",
		"gate: grep -q 'open #1' state":                 `takes " #" for a comment`,
		`gate: "grep -qv '\bfiring' alerts"`:            "a control character",
		"gate: &true ./check\n*true : x":                "there is no setting",
		"run: &yes x\n*yes : true":                      "there is no setting",
		"gate: &shared [./check]\n<<: {yes: true}":      `there is no setting "<<"`,
		"gate: *check":                                  "unknown anchor",
		"gate: 'test -e a' && test -e b":                "in single quotes",
		"heal: '~'":                                     "Write true or false",
		"hook:\n  - after-nodes=echo \"done #1\" > log": `takes " #" for a comment`,
	} {
		t.Run(text, func(t *testing.T) {
			code, _, stderr := run(nil, "plan", "--config", configFile(t, text))
			require.Equal(t, 2, code)
			require.Contains(t, stderr, says)
		})
	}
}

func TestConfigKeepsACommandAsWritten(t *testing.T) {
	isolate(t)
	for text, want := range map[string][]string{
		"gate: '! grep -q firing alerts'":           {"! grep -q firing alerts"},
		"gate: |\n  ! grep -q a b\n  [ -e c ] # d":  {"! grep -q a b\n[ -e c ] # d"},
		"gate:\n  - test ! -e stop # the team's":    {"test ! -e stop"},
		"gate: echo \"it's\" - fine # a comment":    {`echo "it's" - fine`},
		"gate: ./check --long\n  --wrapped":         {"./check --long --wrapped"},
		"gate: [./a, ./b]":                          {"./a", "./b"},
		`gate: [ "./a", '! ./b' ]`:                  {"./a", "! ./b"},
		"gate:\n  - &same '! false'\n  - *same":     {"! false", "! false"},
		"{\"gate\": [\"! false\"], \"yes\": false}": {"! false"},
	} {
		_, read := optionsFrom(t, state.Options{}, "--config", configFile(t, text))
		require.Equal(t, want, read.gates.commands, text)
	}
}

func TestAnEmptyValueIsRefused(t *testing.T) {
	isolate(t)
	harmless := []string{"context", "api-server", "skip-check", "allow-change", "output", "log-format", "format"}
	for _, f := range flagSpecs {
		command := slices.DeleteFunc([]string{f.commands[0]}, func(name string) bool { return name == cmdUpgrade })
		if len(command) == 0 && f.name != "to" {
			command = []string{"--to=1.31.9"}
		}
		given := [][]string{{"--config", configFile(t, f.name+":")}, {"--config", configFile(t, f.name+": ' '")}}
		if f.kind.repeats {
			given = append(given, []string{"--config", configFile(t, f.name+": []")}, []string{"--config", configFile(t, f.name+":\n  -\n")})
		}
		if f.name == "config" {
			given = nil
		}
		if f.kind != toggle {
			given = append(given, []string{"--" + f.name, ""}, []string{"--" + f.name + "="})
		}
		for _, flags := range given {
			t.Run(f.name, func(t *testing.T) {
				// That variable would beat the file.
				if outer := outerVariables[f.name]; outer != "" && flags[0] == "--config" {
					t.Setenv(outer, "")
				}
				code, _, stderr := run(nil, slices.Concat(command, flags)...)
				require.Equal(t, 2, code)
				require.Equal(t, slices.Contains(harmless, f.name), strings.Contains(stderr, accepted), "%q: %s", flags, stderr)
				if !slices.Contains(harmless, f.name) {
					require.Contains(t, stderr, f.name)
				}
			})
		}
	}
}

func TestAnEmptyValueAmongOthersIsRefused(t *testing.T) {
	isolate(t)
	for _, args := range [][]string{
		{"--skip-group", "db", "--skip-group", ""}, {"--skip-group", "db,"}, {"--group", "web", "--group", ""},
		{"--config", configFile(t, "gate:\n  - ./check\n  -\n")}, {"--stop-after", ""},
	} {
		_, _, stderr := run(nil, append(args, "resume")...)
		require.Contains(t, stderr, "is empty", args)
	}
}

func TestAnEmptyValueWithAMeaningIsTaken(t *testing.T) {
	isolate(t)
	for _, f := range flagSpecs {
		t.Setenv(f.variable(), "")
	}
	for _, args := range [][]string{
		{"resume"}, {"resume", "--stop-after="}, {"resume", "--gate=", "--drop-gates"},
		{"roll", "--config", configFile(t, "stop-after: snapshot"), "--stop-after="},
		{"roll", "--config", configFile(t, "until:"), "--until=1h"},
		{"status", "--config", configFile(t, "gate:\ngroup:\nskip-group:\nhook:\n")},
	} {
		_, _, stderr := run(nil, args...)
		require.Contains(t, stderr, accepted, args)
	}
	options, _ := optionsFrom(t, state.Options{Context: "sso", APIServer: "https://tunnel"}, "--context=", "--api-server=")
	require.Empty(t, options.Context+options.APIServer)
}
