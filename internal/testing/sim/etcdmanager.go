package sim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	oldEtcd, newEtcd = "3.5.31", "3.6.12"
	// backupTime is that of a large database, and restartTime is how long a member then takes to answer again.
	backupTime, restartTime = 70 * time.Second, 5 * time.Second
	backupInterval          = 15 * time.Minute
)

// etcdManager moves the members to the version that the first group's machine found in the store when it became the leader.
// Whenever all are healthy it takes a backup, and then restarts one without looking again.
type etcdManager struct {
	moved   []*group
	next    *group
	due     time.Time
	backups []model.Backup
}

// etcdFor is the version that kops chooses for a version of Kubernetes.
func (w *World) etcdFor(version model.Version) string {
	if w.etcdPin != "" {
		return w.etcdPin
	}
	if w.Knobs.NewEtcdFrom.IsZero() || version.Before(w.Knobs.NewEtcdFrom) {
		return oldEtcd
	}
	return newEtcd
}

func backupAt(t time.Time) model.Backup {
	return model.Backup(fmt.Sprintf("%s-000001", t.UTC().Format(time.RFC3339)))
}

func (w *World) advanceEtcdManager(now time.Time) {
	m := &w.etcdManager
	if m.next != nil && !now.Before(m.due) {
		for _, down := range w.membersDown((*instance).runsMember) {
			if down != m.next.Name {
				w.breach("quorum: etcd-manager restarted the member in %s while that in %s was down", m.next.Name, down)
			}
		}
		w.HangMember(m.next.Name, restartTime)
		m.backups, m.moved, m.next = append(m.backups, backupAt(now)), append(m.moved, m.next), nil
	}
	isOrdered := func(leader *instance) bool { return w.etcdFor(leader.version) != w.etcdFor(w.options.Version) }
	if m.next != nil || w.Knobs.NewEtcdFrom.IsZero() {
		return
	}
	if !slices.ContainsFunc(w.live(w.groups[0]), isOrdered) || !w.MembersAreHealthy() {
		return
	}
	for _, g := range w.groups {
		if len(g.Etcd) > 0 && !slices.Contains(m.moved, g) {
			m.next, m.due = g, now.Add(backupTime)
		}
	}
}

// Backups has those that etcd-manager has not pruned. Call it under Do.
func (w *World) Backups() (kept []model.Backup) {
	all := slices.Clone(w.etcdManager.backups)
	for t := w.created.Add(time.Minute); t.Before(time.Now()); t = t.Add(backupInterval) {
		all = append(all, backupAt(t))
	}
	slices.Sort(all)
	for i, backup := range all {
		isFirstOfHour := i == 0 || all[i-1].Taken().Hour() != backup.Taken().Hour()
		if isFirstOfHour || time.Since(backup.Taken()) < time.Hour {
			kept = append(kept, backup)
		}
	}
	return kept
}

func (i inspector) Backups(ctx context.Context, _ string) (model.Backups, error) {
	return look(ctx, i.Process, func(w *World) (backups model.Backups, err error) {
		backups, running := model.ChooseBackups(w.Backups()), w.etcdFor(w.options.Version)
		if len(w.etcdManager.moved) == max(w.options.ControlPlane, 1) {
			running = newEtcd
		}
		backups.Version, err = model.ParseVersion(running)
		return backups, err
	})
}

func (i inspector) WantedEtcd(ctx context.Context, _ string) (model.Version, error) {
	return look(ctx, i.Process, func(w *World) (model.Version, error) { return model.ParseVersion(w.etcdFor(w.appliedVersion)) })
}
