package steps

import (
	"context"
	"fmt"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// etcdAheadOf says why publishing version again would lower etcd's minor version, or returns "".
// etcd-manager needs no new machine to act on what was published, and nothing outside it shows whether it has.
func (a abort) etcdAheadOf(ctx context.Context, version model.Version) (string, error) {
	published, err := a.Inspector.Kops.Published(ctx)
	if err != nil {
		return "", err
	}
	back, err := a.Inspector.Kops.Render(ctx, version)
	if err != nil {
		return "", err
	}
	for _, etcd := range published.Completed.EtcdClusters {
		highest, _ := published.EtcdVersion(etcd.Name)
		// An update that was cut short may have written only etcd-manager's own file.
		if etcd.Backups != nil {
			wanted, err := a.Inspector.Kops.WantedEtcd(ctx, etcd.Backups.BackupStore)
			if fault.IsTransient(err) {
				return "", err
			}
			if highest.Before(wanted) {
				highest = wanted
			}
		}
		if lowered, stays := back.EtcdVersion(etcd.Name); stays && lowered.Minor < highest.Minor {
			return fmt.Sprintf("etcd %s may have moved to %s already, and etcd-manager would stop the whole cluster to go back to %s", etcd.Name, highest, lowered), nil
		}
	}
	return "", ctx.Err()
}
