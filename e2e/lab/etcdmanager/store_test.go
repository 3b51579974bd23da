package etcdmanager

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAfterAnHourOnlyTheEarliestBackupOfEachHourIsKept(t *testing.T) {
	var names []string
	for _, clock := range []string{"09:50", "10:05", "10:20", "10:35", "10:50", "11:05", "11:20"} {
		names = append(names, "2026-01-01T"+clock+":00Z-000001")
	}
	require.Equal(t, names[2:4], expired(names, time.Date(2026, 1, 1, 11, 40, 0, 0, time.UTC)))
}
