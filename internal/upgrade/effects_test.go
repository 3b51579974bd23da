package upgrade_test

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/testing/sim"
)

var update = flag.Bool("update", false, "write the order of each scenario's effects into testdata/effects")

// The order of a run's writes is what keeps it safe to kill, so it must not change unnoticed.
func TestOrderOfEffects(t *testing.T) {
	t.Parallel()
	for _, s := range slices.Concat(scenarios, rollScenarios, []scenario{parallelScenario}) {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			var order strings.Builder
			for _, effect := range s.cleanRun(t, func(*bench) {}) {
				// The lease is renewed by the clock, so the journal's writes move with every wait.
				if effect.Name != sim.JournalWrite {
					order.WriteString(effect.Name + "\n")
				}
			}
			file := filepath.Join("testdata", "effects", strings.ReplaceAll(s.name, " ", "-")+".txt")
			if *update {
				require.NoError(t, os.WriteFile(file, []byte(order.String()), 0o600))
			}
			recorded, err := os.ReadFile(file)
			require.NoError(t, err)
			require.Equal(t, string(recorded), order.String(),
				"If that is meant, run `go test ./internal/upgrade -run TestOrderOfEffects -update`, and explain each difference in the commit.")
		})
	}
}
