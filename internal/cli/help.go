package cli

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/urfave/cli/v2"
)

// commandSpec describes a command. The help, the completion scripts and docs/cli.md are all made from these.
type commandSpec struct {
	name, operand, usage string
	run                  action
	examples             []example
}

type example struct{ args, purpose string }

func commandSpecs() []commandSpec {
	return []commandSpec{
		{cmdUpgrade, "", "upgrade a kops cluster on AWS, the control plane first; or continue the unfinished upgrade", runUpgrade, []example{
			{"plan --to 1.31.9", "see what would happen"},
			{"--to 1.31.9", "upgrade, after asking"},
			{"--to 1.31.9 --terraform-dir infra", "the same, through terraform"},
			{"--to 1.31 --parallel 25% --yes", "to the recommended patch, a quarter of the workers at once"},
			{"--to 1.31.9 --until 04:00 --yes", "as much as fits tonight; the same command goes on tomorrow"},
			{"--to 1.31.9 --config prod.yaml", "with your team's settings"},
		}},
		{cmdPlan, "", "run the checks and show what an upgrade or a roll would do, writing nothing", runPlan, []example{
			{"plan", "what a roll would do, or what is left of an unfinished run"},
			{"plan --to 1.31.9", "checks, changes, steps and a rough time"},
			{"plan --to 1.31.9 --via 1.30.13", "from 1.29, naming the patch on the way"},
			{"plan --spec cluster.yaml --format markdown", "for a pull request, with the manifests in it"},
			{"plan --to 1.31.9 --output json", "for a program; exit 3 means that a check blocks"},
			{"plan --to 1.31.9 --out upgrade.plan", "to be approved, and applied later"},
		}},
		{cmdApply, "FILE", "run a plan that plan --out has saved, without asking; or continue its run", runApply, []example{
			{"apply upgrade.plan", "exit 3 means that the plan no longer holds"},
			{"apply upgrade.plan --until 04:00 --reason CHG-1234", "each night, until there is nothing to do"},
		}},
		{cmdRehearse, "", "try the upgrade on a copy of the cluster, on this machine, writing nothing anywhere else", runRehearse, []example{
			{"rehearse --to 1.31.9", "will the new control plane start, and will the workers drain?"},
			{"rehearse --to 1.31.9 --parallel 25%", "with the flags of the real run"},
			{"rehearse --to 1.31.9 --binaries k8s/bin", "with programs that you already have"},
			{"rehearse --to 1.31.9 --format markdown", "for a change ticket; exit 3 means that it found a problem"},
		}},
		{cmdRoll, "", "publish what is pending at today's version, and replace the nodes that it affects", runRoll, []example{
			{"roll", "a new image, a setting or a new kops"},
			{"roll --max-age 720h", "and every node that is older than 30 days"},
			{"roll --skip-group database", "leave one group for another night"},
		}},
		{cmdRollback, "", "take the workers, or the whole cluster, back to what they booted before the last run", runRollback, []example{
			{"rollback", "all workers, after asking"},
			{"rollback --group gpu", "one group"},
			{"rollback --control-plane", "the whole cluster"},
		}},
		{cmdList, "", "show each cluster in the state store, with its versions and any unfinished run", runList, []example{
			{"list --state s3://my-kops-state", "it needs only the store"},
		}},
		{cmdResume, "", "continue the unfinished run, with the options that it recorded", runResume, []example{
			{"resume --yes", "from any machine"},
			{"resume --group database", "a group that was left out"},
			{"resume --drain-timeout 1h", "with a longer timeout"},
			{"resume --terraform-dir infra --wait 30m", "once your pipeline has applied"},
		}},
		{cmdPause, "", "ask the live run to finish the nodes that it is draining, and stop; it needs only the state store", runPause, []example{
			{"pause", "from any machine; resume goes on"},
		}},
		{cmdStatus, "", "show how far the last run has come; it needs neither kops nor the Kubernetes API", runStatus, []example{
			{"status", "once"},
			{"status --watch", "follow a run on another machine until it stops"},
		}},
		{cmdDiagnose, "", "say why a cluster, or its roll, is stuck", runDiagnose, []example{
			{"diagnose", "a kops cluster, with what AWS can tell"},
			{"diagnose --kubeconfig ~/.kube/config", "any cluster"},
			{"diagnose --bundle evidence.json", "and save the evidence"},
		}},
		{cmdReport, "", "write a report of a run, for a change ticket or a browser", runReport, []example{
			{"report > upgrade.md", "the latest run"},
			{"report --format html > upgrade.html", "one page, with a timeline"},
			{"report --run 20260314-090000-k3xw7q", "an earlier run; each report lists those before it"},
		}},
		{cmdAbort, "", "end the unfinished run, and undo what can be undone", runAbort, []example{
			{"abort", "after asking"},
			{"abort --terraform-dir infra --yes", "an upgrade through terraform"},
		}},
		{cmdUnlock, "", "take the lock from a run that hangs; a run that has died needs no unlock", runUnlock, []example{
			{"unlock", "says who has the lock, and asks"},
		}},
		{cmdCheckPlan, "FILE", "check that the output of `terraform show -json` is safe to apply in the unfinished upgrade", runCheckPlan, []example{
			{"check-plan plan.json", "exit 3 means that it must not be applied"},
			{"check-plan - < plan.json", "from standard input"},
		}},
		{cmdCompletion, "SHELL", "print the completion script for bash, zsh or fish", nil, []example{
			{"completion bash > ~/.local/share/bash-completion/completions/" + program, ""},
			{`completion zsh > "$fpath[1]/_` + program + `"`, ""},
			{"completion fish > ~/.config/fish/completions/" + program + ".fish", ""},
		}},
	}
}

func commandNames() (names []string) {
	for _, command := range commandSpecs()[1:] {
		names = append(names, command.name)
	}
	return names
}

// helpTemplate puts the examples last, where they stay in view.
func (c commandSpec) helpTemplate(stock string) string {
	width := 0
	for _, e := range c.examples {
		width = max(width, len(e.args))
	}
	help := strings.TrimRight(stock, "\n") + "\nEXAMPLES:\n"
	for _, e := range c.examples {
		if e.purpose == "" {
			help += fmt.Sprintf("   %s %s\n", program, e.args)
		} else {
			help += fmt.Sprintf("   %s %-*s  # %s\n", program, width, e.args, e.purpose)
		}
	}
	return help
}

func init() {
	// The stock help spells a flag that can be repeated twice, which makes its lines too long for a terminal.
	stock, again := cli.FlagStringer, regexp.MustCompile(` \[ --[^\]]+ \]`)
	cli.FlagStringer = func(flag cli.Flag) string { return again.ReplaceAllString(stock(flag), " ...") }
}
