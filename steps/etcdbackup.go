package steps

import (
	"context"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// RecordEtcdBackups notes, once a hop, the backups from before any control-plane node went. Later ones may hold the damage.
func (r engineRun) RecordEtcdBackups(ctx context.Context) error {
	u, s, run := r.hop.Upgrade, r.Session, r.Run()
	current, _ := currentHop(run)
	if slices.ContainsFunc(run.EtcdBackups, func(backup state.EtcdBackup) bool { return backup.Hop == current }) {
		return nil
	}
	published, err := u.Inspector.Kops.Published(ctx)
	if err != nil {
		return err
	}
	var backups []state.EtcdBackup
	for _, etcd := range published.Completed.EtcdClusters {
		if etcd.Backups == nil {
			continue
		}
		backup := state.EtcdBackup{Hop: current, Cluster: etcd.Name, Store: etcd.Backups.BackupStore}
		backup.Name, err = u.Inspector.Kops.NewestBackup(ctx, backup.Store)
		switch {
		case fault.IsTransient(err):
			return err
		case err != nil:
			s.Log().Warn(fmt.Sprintf("The backups of etcd %s cannot be listed: %v", etcd.Name, err))
		case backup.Name != "":
			s.Log().Info(fmt.Sprintf("The newest backup of etcd %s is %s.", etcd.Name, backup.Name))
		}
		backups = append(backups, backup)
	}
	return s.Record(func(run *state.Run) { run.EtcdBackups = append(run.EtcdBackups, backups...) })
}

// BackupsToRestore returns the backups of the current hop, for as long as its control plane is not done.
func BackupsToRestore(run *state.Run) []state.EtcdBackup {
	current, _ := currentHop(run)
	return slices.DeleteFunc(slices.Clone(run.EtcdBackups), func(backup state.EtcdBackup) bool {
		return backup.Hop != current || run.Completed(idSettleAddons, current)
	})
}
