package cli

import (
	"embed"
	"slices"
	"strings"
	"text/template"

	"github.com/urfave/cli/v2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/steps"
)

//go:embed completion.*sh
var completionScripts embed.FS

var shells = []string{"bash", "zsh", "fish"}

// completable is a command as the scripts see it. They are static, so a tab never starts the program.
type completable struct {
	Name, Usage string
	Flags       []completableFlag
}

type completableFlag struct {
	Name, Usage string
	// Placeholder stands for the flag's value, and Words are the values that it may take.
	Placeholder, Words                 string
	TakesValue, IsFile, IsDir, Repeats bool
}

func (in *invocation) runCompletion(flags *cli.Context) error {
	in.flags = flags
	shell := flags.Args().First()
	if flags.NArg() != 1 || !slices.Contains(shells, shell) {
		return fault.New(fault.Usage, "completion takes the name of a shell").WithFix("Use one of: %s.", strings.Join(shells, ", "))
	}
	var data struct {
		Root     completable
		Commands []completable
		Flags    []completableFlag
	}
	// No description may close a quote or a bracket of the scripts.
	inert := strings.NewReplacer("`", "", "$", "", "'", "’", ":", ",", "[", "(", "]", ")")
	for _, f := range flagSpecs {
		words := map[string][]string{"skip-check": checks.Waivable(), "stop-after": steps.IDs()}[f.name]
		data.Flags = append(data.Flags, completableFlag{
			Name: f.name, Usage: inert.Replace(f.usage), Placeholder: f.placeholder(), Words: strings.Join(slices.Concat(choices[f.name], words), " "),
			TakesValue: f.kind != toggle, Repeats: f.kind.repeats, IsDir: f.kind.value == dirValue,
			IsFile: slices.Contains([]valueKind{fileValue, programValue, fileOrPairValue}, f.kind.value),
		})
	}
	for _, command := range commandSpecs() {
		c := completable{Name: command.name, Usage: inert.Replace(command.usage)}
		for i, f := range flagSpecs {
			if slices.Contains(f.commands, command.name) {
				c.Flags = append(c.Flags, data.Flags[i])
			}
		}
		if command.name == cmdUpgrade {
			data.Root = c
		} else {
			data.Commands = append(data.Commands, c)
		}
	}
	script, err := template.ParseFS(completionScripts, "completion."+shell)
	if err != nil {
		return err
	}
	return script.Execute(in.streams.Out, data)
}
