package publish

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func TestAnApprovedCreationThatFailedMayBeTriedAgain(t *testing.T) {
	const address = "terraform_data.gate"
	refuses := func(shownAction string, isTainted bool) bool {
		shown := model.Changes{{Address: address, Action: shownAction, Kind: model.Unrelated}}
		approvals := Approvals{All: []string{address}, Shown: &state.Shown{Changes: shown.Seals()}}
		return len(approvals.Refused(model.Changes{{Address: address, Action: "replace", Kind: model.Destructive, IsTainted: isTainted}})) > 0
	}
	require.False(t, refuses("create", true))
	require.True(t, refuses("create", false))
	require.True(t, refuses("update", true), "it was there before the run")
}
