package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

func planWith(changes string) string {
	return `{"format_version":"1.2","planned_values":{},"resource_changes":[` + changes + `]}`
}

const aChange = `{"address":"a.b","mode":"managed","change":{"actions":["no-op"]}}`

func TestAPlanWithANullChangeIsRefused(t *testing.T) {
	_, err := readPlan("-", strings.NewReader(planWith(aChange+",null")))
	require.ErrorContains(t, err, "entry 2 of resource_changes is null")
	require.Equal(t, fault.Usage, fault.KindOf(err))
	require.Contains(t, fault.FixOf(err), "terraform show -json")
}

func TestAPlanIsReadHoweverItWasSaved(t *testing.T) {
	for _, saved := range []string{planWith(aChange), "\uFEFF" + planWith(aChange) + "\r\n"} {
		plan, err := readPlan("-", strings.NewReader(saved))
		require.NoError(t, err)
		require.Equal(t, "a.b", plan.ResourceChanges[0].Address)
	}
}
