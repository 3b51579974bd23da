package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func TestHookThatLeavesAProcessBehindSucceeds(t *testing.T) {
	require.NoError(t, newShell(t).runHook(t.Context(), "sleep 60 &", model.HookContext{}))
}
