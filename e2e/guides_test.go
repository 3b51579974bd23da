//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// guide follows a page of docs/guides: it gives each command to a shell as written, and compares what that prints.
type guide struct {
	shell *operator
	page  string
	// left has each command that has not been run yet, followed by the lines that the page shows for it.
	left [][]string
}

func followGuide(t *testing.T, l *lab.Lab, name string, variables ...string) *guide {
	t.Helper()
	page, err := os.ReadFile("../docs/guides/" + name + ".md")
	require.NoError(t, err)
	g := &guide{page: string(page), shell: &operator{
		t: t, lab: l, dir: t.TempDir(), binary: "/bin/sh", env: slices.Concat(withTool(t, l.Env()), variables, []string{"KUBECONFIG=" + l.Kubeconfig}),
	}}
	for line := range strings.Lines(strings.Join(blocksOf(g.page, "console"), "")) {
		if command, isCommand := strings.CutPrefix(line, "$ "); isCommand {
			g.left = append(g.left, []string{command})
		} else {
			g.left[len(g.left)-1] = append(g.left[len(g.left)-1], line)
		}
	}
	t.Cleanup(func() {
		if !t.Failed() {
			assert.Empty(t, g.left, "commands of %s that were not run", name)
		}
	})
	return g
}

// start begins the next command. finish requires its exit code and its output.
func (g *guide) start() (p *process, finish func(exitCode int)) {
	t := g.shell.t
	t.Helper()
	require.NotEmpty(t, g.left)
	command, shown := g.left[0][0], g.left[0][1:]
	g.left = g.left[1:]
	p = g.shell.start("-c", "exec >&2; "+strings.TrimSpace(command))
	return p, func(exitCode int) {
		t.Helper()
		printed := withoutParticulars(p.exits(exitCode).stderr.String())
		for _, line := range shown {
			for part := range strings.SplitSeq(line, "…") {
				assert.True(t, strings.Contains(printed, withoutParticulars(part)), "%sdid not print: %s", command, part)
			}
		}
	}
}

func (g *guide) run(exitCodes ...int) {
	g.shell.t.Helper()
	for _, exitCode := range exitCodes {
		_, finish := g.start()
		finish(exitCode)
	}
}

var particulars = regexp.MustCompile(`\bi-[0-9a-f]+|(Mon|Tue|Wed|Thu|Fri|Sat|Sun) [\d :-]+\w+ \(\S+\)|` +
	`\d{4}-\d\d-\d\dT[\d:]+(Z|[+-][\d:]+)|\d\d:\d\d:\d\d|\b(\d+[hms])+\b|\d+ minutes`)

// withoutParticulars leaves out what differs from run to run: instances, times and the width of columns.
func withoutParticulars(text string) string {
	return strings.Join(strings.Fields(particulars.ReplaceAllString(text, "#")), " ")
}

func startShop(t *testing.T, options lab.Options) *lab.Lab {
	t.Helper()
	t.Parallel()
	slow(t)
	options.Workers = []lab.WorkerGroup{{Name: "web", Size: 2}}
	l := startLab(t, options)
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 4, MinAvailable: 3}))
	return l
}

func TestGuidesToRollUpgradeAndRollBack(t *testing.T) {
	l := startShop(t, lab.Options{ControlPlaneNodes: 3})

	followGuide(t, l, "monthly-roll").run(0, 0, 0, 0)
	require.Equal(t, lab.LaterImage, imageOf(t, l, "web"))
	require.Equal(t, []int{0, 2}, []int{countTerminated(l, lab.ControlPlane), countTerminated(l, lab.Worker)})

	followGuide(t, l, "first-upgrade").run(0, 0, 0, 0)
	requireUpgraded(t, l, "1.33.9")

	programs, err := lab.Binaries("1.32.8")
	require.NoError(t, err)
	back := followGuide(t, l, "rollback", "KOPS_SAFE_UPGRADE_BINARIES="+strings.Join(programs, "\n"))
	back.run(0)
	require.Equal(t, []string{"1.32.8", "1.32.8"}, kubeletsIn(l, "web"))
	back.run(0, 0)
	requireUpgraded(t, l, "1.32.8")
}

func TestGuideToTerraform(t *testing.T) {
	l := startShop(t, lab.Options{Terraform: true})
	g := followGuide(t, l, "terraform")
	require.NoError(t, os.Symlink(l.TerraformDir, filepath.Join(g.shell.dir, "infra")))

	g.run(0, 5, 0, 0, 0)

	requireUpgraded(t, l, "1.33.9")
}

func TestGuidesToRehearseAndToGetUnstuck(t *testing.T) {
	l := startShop(t, lab.Options{})
	kubectl(t, l, "label", "nodes", "--selector=kops.k8s.io/instancegroup=web", "disk=fast")
	kubectl(t, l, "patch", "deployment/shop", `--patch={"spec":{"template":{"spec":{"nodeSelector":{"disk":"fast"}}}}}`)
	kubectl(t, l, "rollout", "status", "deployment/shop")
	programs, err := lab.Binaries("1.33.9")
	require.NoError(t, err)
	followGuide(t, l, "rehearse", "KOPS_SAFE_UPGRADE_BINARIES="+strings.Join(programs, "\n")).run(3, 0, 0)

	g := followGuide(t, l, "stuck")
	upgrade, finish := g.start()
	upgrade.says("] snapshot")
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "billing", Replicas: 1, MinAvailable: 1}))
	finish(1)
	g.run(0, 0, 0, 0)
	requireUpgraded(t, l, "1.33.9")
}

func TestGuideToAnUnattendedWindow(t *testing.T) {
	l := startShop(t, lab.Options{})
	chat := startReceiver(t)
	g := followGuide(t, l, "unattended", "KOPS_SAFE_UPGRADE_NOTIFY="+chat.url, "KOPS_SAFE_UPGRADE_PROMETHEUS=http://"+startPrometheus(t).address)
	writeFile(t, g.shell.dir, "window.yaml", blocksOf(g.page, "yaml")[0])

	g.run(0)
	upgrade, finish := g.start()
	upgrade.says("the first wave must run for")
	g.run(0)
	finish(5)
	g.run(0, 0)

	requireUpgraded(t, l, "1.33.9")
	require.Subset(t, chat.take(), []string{"started", "waiting 5", "done 0"})
}
