package model

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParallelBudget(t *testing.T) {
	for text, budget := range map[string]int{"1": 1, "40": 40, "1%": 1, "10%": 3, "25%": 6, "100%": 24, "auto": 6} {
		parallel, err := ParseParallel(text)
		require.NoError(t, err)
		require.Equal(t, budget, parallel.Of(24), text)
		require.Equal(t, text, parallel.String())
		require.Positive(t, parallel.Of(0))
	}
}

func TestParallelRefusesNonsense(t *testing.T) {
	for _, text := range []string{"", "%", "0", "0%", "-1", "+1", "101%", "2.5", "5%%", " 5", "ten", "99999999999999999999"} {
		_, err := ParseParallel(text)
		require.ErrorContains(t, err, "is not auto, a number", text)
	}
}
