//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// ciStep is one shell of a job.
type ciStep struct {
	Run     string            `json:"run"`
	Env     map[string]string `json:"env"`
	MayFail bool              `json:"continue-on-error"`
}

// A pipeline has the steps of the job that applies the plan, and of the one that runs if that fails.
type pipeline struct{ window, page []ciStep }

func readExample(t *testing.T, name string, into any) {
	text, err := os.ReadFile("../docs/examples/" + name)
	require.NoError(t, err)
	// Both services get their settings as variables here.
	text = regexp.MustCompile(`\$\{\{ (?:vars|secrets)\.(\w+) }}`).ReplaceAll(text, []byte("$$$1"))
	require.NoError(t, yaml.Unmarshal(text, into))
}

func onGitHub(t *testing.T) pipeline {
	var workflow struct {
		Env  map[string]string
		Jobs map[string]struct {
			Env   map[string]string
			Steps []ciStep
		}
	}
	readExample(t, "nightly-github.yml", &workflow)
	stepsOf := func(name string) (steps []ciStep) {
		for _, step := range workflow.Jobs[name].Steps {
			steps = append(steps, ciStep{step.Run, labels.Merge(labels.Merge(workflow.Env, workflow.Jobs[name].Env), step.Env), step.MayFail})
		}
		return steps
	}
	return pipeline{stepsOf("window"), stepsOf("page")}
}

func onGitLab(t *testing.T) pipeline {
	type job struct {
		Variables map[string]string
		Script    []string
	}
	var file struct {
		Variables    map[string]string
		Window, Page job
	}
	readExample(t, "nightly-gitlab.yml", &file)
	stepsOf := func(j job) []ciStep {
		return []ciStep{{Run: strings.Join(j.Script, "\n"), Env: labels.Merge(file.Variables, j.Variables)}}
	}
	return pipeline{stepsOf(file.Window), stepsOf(file.Page)}
}

// runner has no AWS keys of its own. The sessions that its token gets last a minute.
type runner struct {
	*operator
	// settings are the project's variables and secrets, and edits what a user changes in the file.
	settings, edits map[string]string
}

func (r runner) passes(steps []ciStep) bool {
	for _, step := range steps {
		var env []string
		for name, value := range labels.Merge(r.settings, labels.Merge(step.Env, r.edits)) {
			env = append(env, name+"="+os.Expand(value, func(setting string) string { return r.settings[setting] }))
		}
		if code := r.with(env...).start("-ec", step.Run).awaitEnd().cmd.ProcessState.ExitCode(); code != 0 && !step.MayFail {
			return false
		}
	}
	return true
}

func TestTheNightlyJobsTakeTwoWindowsAndPageOnlyForTrouble(t *testing.T) {
	for name, read := range map[string]func(*testing.T) pipeline{"GitHub": onGitHub, "GitLab": onGitLab} {
		t.Run(name, func(t *testing.T) {
			slow(t)
			t.Parallel()
			l, jobs, chat := startStrict(t, lab.Options{Workers: []lab.WorkerGroup{{Name: "web", Size: 2}}}), read(t), startReceiver(t)
			var pages atomic.Int32
			services := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/page" {
					pages.Add(1)
				} else if r.Header.Get("Authorization") == "Bearer of-the-job" && r.URL.Query().Get("audience") == "sts.amazonaws.com" {
					_, _ = fmt.Fprintf(w, `{"value": %q}`, lab.WebIdentityToken)
				}
			}))
			t.Cleanup(services.Close)
			checkout, sre := t.TempDir(), newOperator(t, l)
			mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.image="+lab.LaterImage)
			sre.run(0, "plan", "--out", filepath.Join(checkout, "plan.json"))
			env := slices.DeleteFunc(withTool(t, l.OperatorEnv()), func(variable string) bool { return strings.HasPrefix(variable, "AWS_CONFIG_FILE=") })
			ci := runner{
				operator: &operator{t: t, lab: l, dir: checkout, binary: "/bin/sh", env: env},
				settings: map[string]string{
					"UPGRADE_ROLE_ARN": "arn:aws:iam::123456789012:role/nightly", "CHAT_WEBHOOK": chat.url, "PAGER_WEBHOOK": services.URL + "/page",
					"ID_TOKEN": lab.WebIdentityToken, "ACTIONS_ID_TOKEN_REQUEST_URL": services.URL + "/token?v=2", "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "of-the-job",
				},
				edits: map[string]string{"KOPS_CLUSTER_NAME": lab.ClusterName, "KOPS_STATE_STORE": lab.StateStore, "AWS_WEB_IDENTITY_TOKEN_FILE": filepath.Join(t.TempDir(), "token")},
			}
			requireNight := func(window, lastNotice string, paged int32) {
				t.Helper()
				ci.edits["WINDOW_ENDS"] = window
				if !ci.passes(jobs.window) {
					require.True(t, ci.passes(jobs.page))
				}
				notices := append([]string{""}, chat.take()...)
				require.Equal(t, lastNotice, notices[len(notices)-1])
				require.Equal(t, paged, pages.Swap(0))
			}

			t.Log("a job that is started again by day")
			requireNoWrites(t, l, func() { requireNight("6 hours ago", "failed 2", 1) })

			requireNight("3 minutes", "waiting 5", 0)
			require.Equal(t, "deadline", sre.run(0, "status", "--output=json").json().Paused.Cause)

			t.Log("someone edits the spec between the windows, and takes that back")
			mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.machineType=m5.24xlarge")
			requireNight("3 hours", "failed 3", 1)
			mustKops(t, l, "edit", "instancegroup", "web", "--set=spec.machineType=m5.large")

			requireNight("3 hours", "done 0", 0)
			require.Equal(t, lab.LaterImage, imageOf(t, l, "web"))
			requireUpgraded(t, l, "1.32.8")
			require.Empty(t, l.Denials())
			requireNoWrites(t, l, func() { requireNight("3 hours", "", 0) })

			t.Log("a tool that is killed writes no result")
			ci.env = withOnPath(t, ci.env, "kops-safe-upgrade", "kill -9 $$")
			requireNight("3 hours", "", 1)
		})
	}
}
