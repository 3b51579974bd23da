package kopsclient

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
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

func (backupBucket) Get(_ context.Context, key string, _ int64) (state.Object, error) {
	if key != "backups/etcd/main/2025-01-31T12:05:00Z-000002/_etcd_backup.meta" {
		return state.Object{}, state.ErrNotFound
	}
	return state.Object{Body: []byte(`{"etcdVersion": "3.5.35", "timestamp": "1738325100", "clusterSpec": {"etcdVersion": "3.6.16"}}`)}, nil
}

func TestBackupsAreTheNewestThatHasDataAndTheFirstOfItsHour(t *testing.T) {
	inspector := Inspector{open: func(_ context.Context, url string) (Bucket, error) {
		require.Equal(t, "s3://other", url)
		return backupBucket{files: []string{
			"2025-01-31T12:05:00Z-000002/etcd.backup.gz", "mine/etcd.backup.gz", "2025-01-31T12:00:00Z-000002/etcd.backup.gz", "2025-01-31T11:45:00Z-000001/etcd.backup.gz",
			"2025-01-31T12:15:00Z-000003/_etcd_backup.meta", "control/etcd-cluster-spec",
		}}, nil
	}}
	backups, err := inspector.Backups(t.Context(), "s3://other/backups/etcd/main")
	require.NoError(t, err)
	require.Equal(t, model.Backups{
		Newest: "2025-01-31T12:05:00Z-000002", Lasting: "2025-01-31T12:00:00Z-000002", Version: model.Version{Major: 3, Minor: 5, Patch: 35},
	}, backups)

	_, err = inspector.Backups(t.Context(), "file:///backups")
	require.ErrorContains(t, err, "not a folder in S3")
}

func TestEtcdLinksAreReadFromBothFormsOfManifest(t *testing.T) {
	const mounted = `
spec:
  containers:
  - volumeMounts:
    - {mountPath: /run, name: run}
    - {mountPath: /opt/etcd-v3.5.21, name: etcd-v3-5-31}
    - {mountPath: /opt/etcd-v3.5.31, name: etcd-v3-5-31}
    - {mountPath: /opt/etcd-v3.6.5, name: etcd-v3-6-12}
`
	const copied = `
spec:
  initContainers:
  - args: [--target-dir=/opt/kops-utils/, --src=/ko-app/kops-utils-cp]
  - args: [--target-dir=/opt/etcd-v3.5.31, --src=/usr/local/bin/etcd]
  - args: [--symlink, --target-dir=/opt/etcd-v3.5.21, --src=/opt/etcd-v3.5.31/etcd, --src=/opt/etcd-v3.5.31/etcdctl]
  - args: [--symlink, --target-dir=/opt/etcd-v3.6.5, --src=/opt/etcd-v3.6.12/etcd]
`
	for _, manifest := range []string{mounted, copied} {
		links, err := decodeEtcdLinks([]byte(manifest))
		require.NoError(t, err)
		require.Equal(t, map[string]string{"3.5.21": "3.5.31", "3.6.5": "3.6.12"}, links)
	}
}

// controlBucket has one file.
type controlBucket struct{ Bucket }

func (controlBucket) Get(_ context.Context, key string, _ int64) (state.Object, error) {
	if key != "backups/etcd/main/control/etcd-cluster-spec" {
		return state.Object{}, state.ErrNotFound
	}
	return state.Object{Body: []byte(`{"memberCount": 3, "etcdVersion": "3.6.16"}`)}, nil
}

func TestWantedEtcdIsWhatEtcdManagerReads(t *testing.T) {
	inspector := Inspector{open: func(context.Context, string) (Bucket, error) { return controlBucket{}, nil }}
	wanted, err := inspector.WantedEtcd(t.Context(), "s3://other/backups/etcd/main/")
	require.NoError(t, err)
	require.Equal(t, "3.6.16", wanted.String())

	_, err = inspector.WantedEtcd(t.Context(), "s3://other/backups/etcd/events")
	require.ErrorIs(t, err, state.ErrNotFound)
}
