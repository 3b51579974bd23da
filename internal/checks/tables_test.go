//go:build e2e

package checks

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// The lab has the binaries of these minors.
const oldestInLab, newestInLab = 29, 34

// ask runs one of a release's programs with arguments that make it stop before it opens any connection.
func ask(t *testing.T, minor int, program string, args ...string) string {
	t.Helper()
	cache := cmp.Or(os.Getenv("LAB_CACHE"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache")), "kops-safe-upgrade"))
	found, err := filepath.Glob(filepath.Join(cache, fmt.Sprintf("kubernetes-1.%d.*", minor), "bin", program))
	require.NoError(t, err)
	require.NotEmpty(t, found, "run e2e/install-tools.sh")
	output, _ := exec.CommandContext(t.Context(), found[0], args...).CombinedOutput()
	return string(output)
}

// tryGates stops at the missing file if it accepts them. Every program knows every gate.
func tryGates(t *testing.T, minor int, settings ...string) string {
	t.Helper()
	return ask(t, minor, model.KubeScheduler, "--feature-gates="+strings.Join(settings, ","), "--secure-port=0", "--config="+filepath.Join(t.TempDir(), "missing"))
}

func TestGateTableAgreesWithTheBinaries(t *testing.T) {
	listed := regexp.MustCompile(`(\w+)=true\|false`)
	var known []string
	for minor := oldestInTables; minor < oldestInLab; minor++ {
		known = slices.Concat(known, gateChanges[minor].removed, gateChanges[minor].lockedOn, gateChanges[minor].lockedOff)
	}
	for minor := oldestInLab; minor <= newestInLab; minor++ {
		change := gateChanges[minor]
		for _, gate := range change.removed {
			require.Contains(t, tryGates(t, minor, gate+"=true"), "unrecognized feature gate: "+gate, "1.%d", minor)
		}
		for value, gates := range map[string][]string{"false": change.lockedOn, "true": change.lockedOff} {
			for _, gate := range gates {
				require.Contains(t, tryGates(t, minor, gate+"="+value), "locked to", "%s in 1.%d", gate, minor)
			}
		}

		// Whatever the table lets through, of all gates that any release so far has listed, must be accepted.
		for _, match := range listed.FindAllStringSubmatch(ask(t, minor, model.KubeScheduler, "--help"), -1) {
			known = append(known, match[1])
		}
		known = slices.Concat(known, change.lockedOn, change.lockedOff)
		slices.Sort(known)
		known = slices.Compact(known)
		for _, value := range []string{"true", "false"} {
			var allowed []string
			for _, gate := range known {
				if gateFault(minor, gate, value) == "" {
					allowed = append(allowed, gate+"="+value)
				}
			}
			require.Greater(t, len(allowed), 50)
			require.NotRegexp(t, "unrecognized feature gate|locked to", tryGates(t, minor, allowed...), "1.%d", minor)
		}
	}
}

func TestPluginTableAgreesWithTheBinaries(t *testing.T) {
	listed := regexp.MustCompile(`--enable-admission-plugins .*Comma-delimited list of admission plugins: ([\w, ]+)`)
	gone, before := map[string]int{}, []string(nil)
	for minor := oldestInLab; minor <= newestInLab; minor++ {
		match := listed.FindStringSubmatch(ask(t, minor, model.KubeAPIServer, "--help"))
		require.NotNil(t, match)
		plugins := strings.Split(match[1], ", ")
		for _, plugin := range before {
			if !slices.Contains(plugins, plugin) {
				gone[plugin] = minor
			}
		}
		before = plugins
	}
	inLab := maps.Clone(removedPlugins)
	maps.DeleteFunc(inLab, func(_ string, minor int) bool { return minor > newestInLab })
	require.Equal(t, gone, inLab)
}

func TestFlagTableAgreesWithTheBinaries(t *testing.T) {
	for _, removed := range removedFlags {
		for _, minor := range []int{min(removed.in-1, newestInLab), max(removed.in, oldestInLab)} {
			if minor < oldestInLab || minor > newestInLab {
				continue
			}
			output := ask(t, minor, removed.program, "--"+removed.flag+"="+map[bool]string{true: "true", false: "0"}[removed.program == inspect.Kubelet], "--no-such-flag")
			require.Contains(t, output, "unknown flag")
			require.Equal(t, minor >= removed.in, strings.Contains(output, "unknown flag: --"+removed.flag), "--%s in 1.%d", removed.flag, minor)
		}
	}
}

func TestSchedulerTableAgreesWithTheBinaries(t *testing.T) {
	for name, minor := range removedFromScheduler {
		config := "kind: KubeSchedulerConfiguration\nclientConnection: {kubeconfig: " + filepath.Join(t.TempDir(), "missing") + "}\napiVersion: "
		if strings.Contains(name, "/") {
			config += name
		} else {
			config += "kubescheduler.config.k8s.io/v1\nprofiles: [{pluginConfig: [{name: " + name + "}]}]"
		}
		file := filepath.Join(t.TempDir(), "config")
		require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
		require.Contains(t, ask(t, max(minor, oldestInLab), model.KubeScheduler, "--secure-port=0", "--config="+file), name)
		if minor > oldestInLab {
			require.NotContains(t, ask(t, minor-1, model.KubeScheduler, "--secure-port=0", "--config="+file), name)
		}
	}
}
