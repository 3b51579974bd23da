package steps

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// RecordEtcdBackups notes, once a hop, the backups from before any control-plane node went. Later ones may hold the damage.
func (r engineRun) RecordEtcdBackups(ctx context.Context) error {
	u, s, run := r.hop.Upgrade, r.Session, r.Run()
	current, _ := currentHop(run)
	if len(backupsOfHop(run)) > 0 {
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
		found, err := u.Inspector.Kops.Backups(ctx, etcd.Backups.BackupStore)
		members := model.Where(u.Cluster.Groups, func(g model.Group) bool { return slices.Contains(g.Etcd, etcd.Name) })
		backup := state.EtcdBackup{
			Hop: current, Cluster: etcd.Name, Store: etcd.Backups.BackupStore, Members: len(members), Name: string(found.Newest), Lasting: string(found.Lasting),
		}
		if !found.Version.IsZero() {
			backup.Version = found.Version.String()
		}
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

// EtcdMove compares what etcd-manager is asked for with what the members ran before this hop's first node went.
// If either cannot be read, the members may be moving.
func (r engineRun) EtcdMove(ctx context.Context) (version string, newest []model.Backup, err error) {
	// Someone else may have replaced the first node.
	if err := r.RecordEtcdBackups(ctx); err != nil {
		return "", nil, err
	}
	kops := r.hop.Inspector.Kops
	for _, before := range backupsOfHop(r.Run()) {
		wanted, errWanted := kops.WantedEtcd(ctx, before.Store)
		if errWanted == nil && wanted.String() == before.Version {
			continue
		}
		backups, errBackups := kops.Backups(ctx, before.Store)
		if err := errors.Join(errWanted, errBackups); fault.IsTransient(err) {
			return "", nil, err
		}
		version, newest = wanted.String(), append(newest, backups.Newest)
		if errWanted != nil {
			version = "the version that is asked for"
		}
	}
	return version, newest, nil
}

func backupsOfHop(run *state.Run) []state.EtcdBackup {
	current, _ := currentHop(run)
	return model.Where(run.EtcdBackups, func(backup state.EtcdBackup) bool { return backup.Hop == current })
}

// BackupsToRestore returns the backups of the current hop, for as long as its control plane is not done.
func BackupsToRestore(run *state.Run) []state.EtcdBackup {
	current, _ := currentHop(run)
	if IsControlPlaneDone(run, current) {
		return nil
	}
	return backupsOfHop(run)
}
