package kopsclient

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// backupBucket lists the same files in any folder.
type backupBucket struct {
	Bucket
	files []string
}

func (b backupBucket) List(_ context.Context, folder string) (keys []string, _ error) {
	for _, name := range b.files {
		keys = append(keys, folder+"/"+name)
	}
	return keys, nil
}

func TestLastBackupIsTheNewestThatHasData(t *testing.T) {
	inspector := Inspector{open: func(_ context.Context, url string) (Bucket, error) {
		require.Equal(t, "s3://other", url)
		return backupBucket{files: []string{
			"2025-01-31T12:00:00Z-000002/etcd.backup.gz", "2025-01-31T11:45:00Z-000001/etcd.backup.gz",
			"2025-01-31T12:15:00Z-000003/_etcd_backup.meta", "control/etcd-cluster-spec",
		}}, nil
	}}
	last, err := inspector.LastBackup(t.Context(), "s3://other/backups/etcd/main")
	require.NoError(t, err)
	require.Equal(t, time.Date(2025, 1, 31, 12, 0, 0, 0, time.UTC), last)

	_, err = inspector.LastBackup(t.Context(), "file:///backups")
	require.ErrorContains(t, err, "not a folder in S3")
}
