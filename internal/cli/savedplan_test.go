package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
)

func TestASavedPlanOpensHoweverItWasKeptAndOnlyIfItIsWhole(t *testing.T) {
	saved := indentedJSON(upgrade.SavedPlan{Plan: upgrade.Plan{Cluster: "prod", Hops: []model.Hop{{Version: model.Version{Major: 1, Minor: 31, Patch: 9}}}}})
	id, err := idOf([]byte(saved))
	require.NoError(t, err)
	file := indentedJSON(savedPlanFile{Format: savedPlanFormat, ID: id, Saved: json.RawMessage(saved)})

	for _, kept := range []string{file, "\ufeff" + strings.ReplaceAll(file, "\n", "\r\n"), strings.Join(strings.Fields(file), "")} {
		read, err := readSavedPlan("-", strings.NewReader(kept))
		require.NoError(t, err)
		require.Equal(t, []string{id, "prod"}, []string{read.ID, read.Plan.Cluster})
	}
	for kept, says := range map[string]string{
		"":                                       "is not a plan",
		`{"format_version":"1.2"}`:               "is not a plan",
		file[:len(file)/2]:                       "is damaged",
		strings.Replace(file, "prod", "test", 1): "has been edited",
		fmt.Sprintf(`{"kopsSafeUpgradePlan":%d}`, savedPlanFormat+1): "of a newer release",
	} {
		_, err := readSavedPlan("-", strings.NewReader(kept))
		require.ErrorContains(t, err, says)
		require.Equal(t, fault.Usage, fault.KindOf(err))
	}
}

func TestApplyRefusesAFlagThatWouldChangeItsPlan(t *testing.T) {
	isolate(t)
	code, _, stderr := run(nil, "apply", "plan.json", "--skip-group", "db")
	require.Equal(t, 2, code)
	require.Contains(t, stderr, "apply takes no --skip-group")
}

func TestACIJobIsNamedByItsVariables(t *testing.T) {
	variables := map[string]string{"GITHUB_RUN_ID": "7", "GITHUB_SERVER_URL": "https://git.example.com", "GITHUB_REPOSITORY": "shop/infra", "GITHUB_SHA": "0123abc"}
	job, commit := ciJob(func(name string) string { return variables[name] })
	require.Equal(t, []string{"https://git.example.com/shop/infra/actions/runs/7", "0123abc"}, []string{job, commit})

	job, _ = ciJob(func(name string) string {
		return map[string]string{"CI_JOB_URL": "https://bob:pw@ci.example.com/j/7?token=secret"}[name]
	})
	require.Equal(t, "https://ci.example.com/j/7", job)
}
