package steps

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSlowLooksAreSpacedOut(t *testing.T) {
	for takes, want := range map[time.Duration]int{0: 60, 5 * time.Second: 30, time.Minute: 5} {
		synctest.Test(t, func(t *testing.T) {
			var pace pacer
			looks := 0
			for end := time.Now().Add(10 * time.Minute); time.Now().Before(end); time.Sleep(time.Second) {
				pace.ifDue(func() {
					looks++
					time.Sleep(takes)
				})
			}
			require.Equal(t, want, looks, "each takes %s", takes)
		})
	}
}
