package checks

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// scenario changes the healthy cluster, and says what one check must make of that.
type scenario struct {
	id, name string
	want     Result
	change   func(*cluster)
	// says is part of the message, and fix part of the fix.
	says, fix string
}

var scenarios = slices.Concat(basicScenarios, kopsScenarios, identityScenarios, startScenarios, drainScenarios, awsScenarios, etcdScenarios,
	settingScenarios, launchScenarios, workloadScenarios, lateScenarios, rollbackScenarios, downgradeScenarios, gateScenarios, admissionScenarios)

// of returns a check's first finding that is no pass, or else its last.
func (r Report) of(id string) (finding Finding) {
	for _, finding = range slices.DeleteFunc(slices.Clone(r), func(f Finding) bool { return f.ID != id }) {
		if finding.Result != Pass {
			break
		}
	}
	return finding
}

func TestScenarios(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.id+"/"+s.name, func(t *testing.T) {
			c := healthy()
			s.change(c)
			report := Run(c.facts())
			finding := report.of(s.id)
			require.Equal(t, s.want, finding.Result, finding.Message)
			require.Contains(t, finding.Message, s.says)
			require.Contains(t, finding.Fix, s.fix)
			if s.want == Fail || s.want == Warn && s.id != "cluster-validates" && s.id != "planned-changes" {
				require.NotEmpty(t, finding.Fix)
			}
			if s.want == Fail {
				require.Equal(t, fault.Blocked, fault.KindOf(report.Err()))
			}
		})
	}
}

func TestEveryCheckHasAScenarioThatTripsIt(t *testing.T) {
	for _, id := range IDs() {
		require.True(t, slices.ContainsFunc(scenarios, func(s scenario) bool { return s.id == id && (s.want == Fail || s.want == Warn) }), id)
	}
}

func TestOrdinaryClustersPassEveryCheck(t *testing.T) {
	for name, change := range map[string]func(*cluster){
		"one hop":               func(*cluster) {},
		"a patch":               func(c *cluster) { c.to("1.30.13") },
		"two hops":              func(c *cluster) { c.to("1.31.9", "1.32.5") },
		"before a later hop":    func(c *cluster) { c.controlPlaneAt("1.31.9"); c.to("1.32.5") },
		"workers left behind":   func(c *cluster) { c.controlPlaneAt("1.31.9") },
		"the spec edited ahead": func(c *cluster) { c.Version = v("1.31.9") },
	} {
		t.Run(name, func(t *testing.T) {
			c := healthy()
			change(c)
			report := Run(c.facts())
			for _, id := range c.facts().applying() {
				require.Equal(t, Pass, report.of(id).Result, "%s: %s", id, report.of(id).Message)
			}
			require.NoError(t, report.Err())
		})
	}
}

func TestAFaultOfTheLastHopBlocksAtOnceAndNamesIt(t *testing.T) {
	c := healthy()
	c.to("1.30.13", "1.31.9")
	c.configure(apiServerWith("enableAdmissionPlugins", "PersistentVolumeLabel"))
	require.ErrorContains(t, Run(c.facts()).Err(), "blocked by admission-plugins@1.31.9 (")
}

func TestAFaultOfEveryHopIsReportedOnce(t *testing.T) {
	c := healthy()
	c.to("1.31.9", "1.32.5")
	c.configure(apiServerWith("enableAdmissionPlugins", "PersistentVolumeLabel"))
	require.NotContains(t, Run(c.facts()).Err().Error(), "@1.32.5")
}

func TestAWorkersGateCountsFromTheHopThatRollsIt(t *testing.T) {
	c := healthy()
	c.to("1.31.9", "1.32.5")
	c.configure(kubeletWith("nodes", map[string]string{"InTreePluginAWSUnregister": "true"}))
	require.Equal(t, "1.32.5", Run(c.facts()).of("feature-gates").Hop)
}

func TestWhatCannotBeSeenIsUnknownAndNeverPasses(t *testing.T) {
	denied := errors.New("access denied")
	for name, test := range map[string]struct {
		change func(*cluster)
		blind  []string
	}{
		"the API": {func(c *cluster) { c.apiErr = denied }, []string{
			"version-path", "cluster-validates", "karpenter", "addons-applied", "service-range", "dns-address", "pod-range", "node-os",
			"container-runtime", "addon-images", "karpenter-version", "autoscaler-version", "removed-apis", "disruption-budgets", "stuck-pods",
			"webhooks", "bare-pods", "local-data", "etcd-members", "groups-match", "config-hashes", "pending-changes",
		}},
		"AWS": {func(c *cluster) { c.awsErr = denied }, []string{
			"mode", "machine-images", "groups-roll", "etcd-backup", "suspended-processes", "launch-failures", "subnet-room", "iam-permissions",
		}},
		"the render": {func(c *cluster) { c.renderErr = fault.Transient(denied) }, []string{
			"render", "machine-images", "service-range", "admission-plugins", "feature-gates", "component-flags", "etcd-version", "planned-changes",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			c := healthy()
			test.change(c)
			report := Run(c.facts())
			for _, id := range test.blind {
				essential := all[slices.Index(IDs(), id)].essential
				require.Equal(t, Unknown, report.of(id).Result, id)
				require.Equal(t, essential, report.of(id).Blocks, id)
			}
			require.Equal(t, name == "the render", report.Outage() != nil)
		})
	}
}

func TestATargetBeyondTheTablesIsUnknown(t *testing.T) {
	c := healthy()
	c.controlPlaneAt("1.37.1")
	c.kops = v("1.38.0")
	c.to("1.38.0")
	report := Run(c.facts())
	for _, id := range []string{"admission-plugins", "feature-gates", "component-flags", "node-os", "container-runtime", "kops-settings", "networking"} {
		require.Equal(t, Unknown, report.of(id).Result, id)
	}
	for minor := oldestInTables; minor <= newestInTables; minor++ {
		require.Contains(t, gateChanges, minor)
		require.Contains(t, oldestKarpenter, minor)
	}
}

func TestWaivers(t *testing.T) {
	c := healthy()
	c.addBudget("web", minAvailable("2"))
	c.options.SkipChecks = []string{"disruption-budgets"}
	report := Run(c.facts())
	require.NoError(t, report.Err())
	require.Equal(t, Fail, report.of("disruption-budgets").Result)
	require.True(t, report.of("disruption-budgets").Waived)

	c.to("1.32.5")
	c.options.SkipChecks = []string{"version-path"}
	require.ErrorContains(t, Run(c.facts()).Err(), "skips a minor")

	require.NoError(t, ValidateWaivers([]string{"webhooks"}))
	require.ErrorContains(t, ValidateWaivers([]string{"version-path"}), "cannot be skipped")
	require.ErrorContains(t, ValidateWaivers([]string{"web-hooks"}), "no check named")
}

func TestManyProblemsShareOneBoundedFix(t *testing.T) {
	c := healthy()
	for _, app := range []string{"a", "b", "c", "d", "e", "f", "g", "h"} {
		c.addPods(app, "ReplicaSet", 1)
		c.addBudget(app, minAvailable("1"))
	}
	finding := Run(c.facts()).of("disruption-budgets")
	require.Len(t, finding.Objects, 8)
	require.Len(t, regexp.MustCompile("kubectl").FindAllString(finding.Fix, -1), 5)
	require.Contains(t, finding.Fix, "plan again")
}

func TestTextFromTheClusterStaysOneWordOfACommand(t *testing.T) {
	c := healthy()
	c.configure(apiServerWith("admissionControl", "PersistentVolumeLabel", "x; rm -rf $HOME"))
	require.Contains(t, Run(c.facts()).of("admission-plugins").Fix, `--set 'spec.kubeAPIServer.admissionControl=x; rm -rf $HOME'`)
}

// The table in the docs has each check, in order, with the results that its scenarios show and the way that it is run.
func TestDocsListEveryCheck(t *testing.T) {
	page, err := os.ReadFile("../../docs/checks.md")
	require.NoError(t, err)
	var documented, actual [][]string
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z-]+)` \\| ([a-z, ]+) \\| ([A-Z ]*)\\|").FindAllStringSubmatch(string(page), -1) {
		documented = append(documented, row[1:])
	}
	for _, c := range all {
		gives := func(result Result) bool {
			return slices.ContainsFunc(scenarios, func(s scenario) bool { return s.id == c.id && s.want == result })
		}
		results := map[[2]bool]string{{true, false}: "fail", {false, true}: "warn", {true, true}: "fail, warn"}[[2]bool{gives(Fail), gives(Warn)}]
		marks := ""
		for i, marked := range []bool{c.judgeHop != nil, c.essential, c.unwaivable} {
			if marked {
				marks += "HEN"[i:i+1] + " "
			}
		}
		actual = append(actual, []string{c.id, results, marks})
	}
	require.Equal(t, actual, documented)
}

func apiServerWith(list string, plugins ...string) inspect.Component {
	return inspect.Component{Program: model.KubeAPIServer, Section: "spec.kubeAPIServer", Plugins: map[string][]string{list: plugins}}
}

func kubeletWith(group string, gates map[string]string) inspect.Component {
	return inspect.Component{Program: inspect.Kubelet, Section: "spec.kubelet", Group: group, Gates: gates}
}

func TestOneCauseIsSaidOnce(t *testing.T) {
	for primary, change := range map[string]func(*cluster){
		"render":     func(c *cluster) { c.renderErr = errors.New("the one cause") },
		"api-access": func(c *cluster) { c.apiErr = errors.New("the one cause") },
		"version-path": func(c *cluster) {
			c.apiErr, c.awsErr, c.renderErr = fault.Expired("a"), fault.Expired("b"), fault.Transient(fault.Expired("c"))
		},
	} {
		c := healthy()
		change(c)
		report := Run(c.facts())

		require.Len(t, report.Attention(), 1, "%v", report.Attention())
		require.Equal(t, primary, report.Attention()[0].ID)
		require.Greater(t, len(report.NotRunBecauseOf(report.Attention()[0])), 10)
		require.Equal(t, 1, strings.Count(report.Err().Error(), "("))
	}
}

func TestAClusterThatDoesNotValidateGetsItsDiagnosis(t *testing.T) {
	c := healthy()
	dns := c.addPods("dns", model.KindStatefulSet, 1)
	dns[0].Critical, c.failures = true, []model.Failure{{Name: "shop/dns-0", Message: "dns-0 is not ready"}}
	c.diagnosis = []model.Finding{{ID: "image-cannot-run", Message: "It exits.", Fix: "Use another."}}

	finding := Run(c.facts()).of(ClusterValidates)

	require.Equal(t, []string{"Cause (image-cannot-run): It exits. Use another.", "dns-0 is not ready"}, finding.Objects)
	require.Equal(t, []string{"shop/dns-0", "StatefulSet shop/dns"}, finding.Faulty)
}
