package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab/etcdmanager"
)

// backups stands in, on simulated machines, for the files that etcd-manager keeps in S3. They have no data.
type backups struct {
	mu       sync.Mutex
	sequence int
	stopped  bool
}

// BackupStore is that of an etcd cluster. It goes past the gateway, which would count a backup among the writes of the tool under test.
func (l *Lab) BackupStore(etcd string) etcdmanager.Store {
	return etcdmanager.NewStore(newAWS("http://"+l.motoAddress).S3, StateStore+"/"+ClusterName+"/backups/etcd/"+etcd)
}

// backedUp lists the etcd clusters of the spec. Cilium's runs on no machine.
func (l *Lab) backedUp() []string {
	if l.options.Networking == "cilium-etcd" {
		return slices.Concat(etcdClusters, []string{"cilium"})
	}
	return etcdClusters
}

// startBackups returns once each cluster has its first, which etcd-manager takes when that is up.
func (l *Lab) startBackups(ctx context.Context) error {
	if l.options.Real {
		return l.waitFor(ctx, "the first backups", l.checkBackups)
	}
	l.background.Go(func() {
		for sleep(l.life, etcdmanager.BackupInterval) {
			if err := l.takeBackups(l.life); err != nil {
				l.fail(err)
			}
		}
	})
	return l.takeBackups(ctx)
}

func (l *Lab) checkBackups(ctx context.Context) error {
	for _, etcd := range l.backedUp() {
		if names, err := l.BackupStore(etcd).Backups(ctx); len(names) == 0 {
			return errors.Join(fmt.Errorf("etcd %s has none", etcd), err)
		}
	}
	return nil
}

func (l *Lab) takeBackups(ctx context.Context) error {
	b := &l.backups
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		return nil
	}
	b.sequence++
	for _, etcd := range l.backedUp() {
		store := l.BackupStore(etcd)
		spec, err := store.Spec(ctx)
		if err == nil {
			_, err = store.AddBackup(ctx, time.Now(), b.sequence, spec.EtcdVersion, spec, []byte("backup"))
		}
		if err != nil {
			return fmt.Errorf("backing up etcd %s: %w", etcd, err)
		}
	}
	return nil
}

// LoseBackups deletes etcd's backups. Simulated machines take no more.
func (l *Lab) LoseBackups(ctx context.Context) (err error) {
	l.backups.mu.Lock()
	defer l.backups.mu.Unlock()
	l.backups.stopped = true
	for _, etcd := range l.backedUp() {
		store := l.BackupStore(etcd)
		names, errList := store.Backups(ctx)
		err = errors.Join(err, errList)
		for _, name := range names {
			err = errors.Join(err, store.RemoveBackup(ctx, name))
		}
	}
	return err
}
