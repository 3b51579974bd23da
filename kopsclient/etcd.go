package kopsclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

var (
	etcdBinary = regexp.MustCompile(`/opt/etcd-v(\d+\.\d+\.\d+)`)
	etcdVolume = regexp.MustCompile(`^etcd-v(\d+)-(\d+)-(\d+)$`)
)

// decodeEtcdLinks gives, for each version that etcd-manager's manifest offers under another's binary, that other version.
// kops mounts one image under many names. Where it cannot mount images, init containers make symbolic links.
func decodeEtcdLinks(manifest []byte) (map[string]string, error) {
	var pod corev1.Pod
	if err := decodeTolerantly(manifest, &pod); err != nil {
		return nil, err
	}
	links := map[string]string{}
	link := func(place, binary string) {
		if offered := etcdBinary.FindStringSubmatch(place); offered != nil && offered[1] != binary {
			links[offered[1]] = binary
		}
	}
	for _, container := range pod.Spec.Containers {
		for _, mount := range container.VolumeMounts {
			if volume := etcdVolume.FindStringSubmatch(mount.Name); volume != nil {
				link(mount.MountPath, strings.Join(volume[1:], "."))
			}
		}
	}
	for _, container := range pod.Spec.InitContainers {
		source := slices.IndexFunc(container.Args, func(arg string) bool { return strings.HasPrefix(arg, "--src=") && etcdBinary.MatchString(arg) })
		if source < 0 {
			continue
		}
		for _, arg := range container.Args {
			link(arg, etcdBinary.FindStringSubmatch(container.Args[source])[1])
		}
	}
	return links, nil
}

// WantedEtcd is the version that etcd-manager is told to run. kops writes that into the backup store.
func (i Inspector) WantedEtcd(ctx context.Context, store string) (model.Version, error) {
	bucket, folder, err := i.openBackupStore(ctx, store)
	if err != nil {
		return model.Version{}, err
	}
	return readEtcdVersion(ctx, bucket, path.Join(folder, model.EtcdSpecFile))
}

// Backups looks into one of etcd-manager's stores.
func (i Inspector) Backups(ctx context.Context, store string) (model.Backups, error) {
	bucket, folder, err := i.openBackupStore(ctx, store)
	if err != nil {
		return model.Backups{}, err
	}
	keys, err := bucket.List(ctx, folder)
	var all []model.Backup
	for _, key := range keys {
		if path.Base(key) == "etcd.backup.gz" {
			all = append(all, model.Backup(path.Base(path.Dir(key))))
		}
	}
	backups := model.ChooseBackups(all)
	if err != nil || backups.Newest == "" {
		return backups, err
	}
	// This file is written after the data, and a role may be allowed to list the store and not to read it.
	if backups.Version, err = readEtcdVersion(ctx, bucket, path.Join(folder, string(backups.Newest), "_etcd_backup.meta")); fault.IsTransient(err) {
		return backups, err
	}
	return backups, ctx.Err()
}

func readEtcdVersion(ctx context.Context, bucket Bucket, key string) (model.Version, error) {
	object, err := bucket.Get(ctx, key, maxObjectBytes)
	if err != nil {
		return model.Version{}, err
	}
	var file struct{ EtcdVersion string }
	if err := json.Unmarshal(object.Body, &file); err != nil {
		return model.Version{}, fmt.Errorf("decoding etcd-manager's %s: %w", key, err)
	}
	return model.ParseVersion(file.EtcdVersion)
}

func (i Inspector) openBackupStore(ctx context.Context, store string) (bucket Bucket, folder string, err error) {
	bucketName, folder, _ := strings.Cut(strings.TrimPrefix(store, "s3://"), "/")
	if !strings.HasPrefix(store, "s3://") || folder == "" {
		return nil, "", errors.New("the backup store is not a folder in S3")
	}
	bucket, err = i.open(ctx, "s3://"+bucketName)
	return bucket, strings.Trim(folder, "/"), err
}
