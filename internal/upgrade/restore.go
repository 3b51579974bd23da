package upgrade

import (
	"fmt"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// RestoreStep is one step of restoring etcd by hand.
type RestoreStep struct {
	Text     string   `json:"text"`
	Commands []string `json:"commands"`
}

// timeToFollow is how long a backup that we name must still be kept.
const timeToFollow = 15 * time.Minute

// backupToName prefers the newest, for as long as etcd-manager keeps that.
func backupToName(backup state.EtcdBackup) string {
	if backup.Lasting != "" && time.Since(model.Backup(backup.Name).Taken()) > model.BackupLife-timeToFollow {
		return backup.Lasting
	}
	return backup.Name
}

func restoreNotice(backups []state.EtcdBackup) string {
	for _, backup := range backups {
		if backup.Name == "" {
			return fmt.Sprintf("No backup of etcd %s was found in %s.", backup.Cluster, backup.Store)
		}
	}
	return "Only if etcd's data is lost: `kops-safe-upgrade status` shows how to go back to a backup from before the first node was replaced."
}

// clearLeases runs the etcdctl that lies beside a running etcd. A restore drops the expiry of the keys that list the API servers.
const clearLeases = `set -- $(pgrep --list-full --oldest --exact etcd); pki=/srv/kubernetes/kube-apiserver; ` +
	`sudo "/proc/$1/root${2}ctl" --endpoints=https://127.0.0.1:4001 --cacert=$pki/etcd-ca.crt --cert=$pki/etcd-client.crt --key=$pki/etcd-client.key ` +
	`del --prefix /registry/masterleases/`

func restoreSteps(backups []state.EtcdBackup) []RestoreStep {
	var queue, list []string
	for _, backup := range model.Where(backups, func(b state.EtcdBackup) bool { return b.Name != "" }) {
		ctl, name := "etcd-manager-ctl --backup-store="+model.ShellQuote(backup.Store), model.ShellQuote(backupToName(backup))
		// etcd-manager gives up the members' data before it looks for the backup, or for the version that its spec names.
		command := ctl + " list-backups | grep -F " + name
		if backup.Version != "" {
			spec := fmt.Sprintf(`{"memberCount":%d,"etcdVersion":%q}`, backup.Members, backup.Version)
			command += " && echo " + model.ShellQuote(spec) + " | aws s3 cp - " + model.ShellQuote(backup.Store+"/"+model.EtcdSpecFile)
		}
		queue, list = append(queue, command+" && "+ctl+" restore-backup "+name), append(list, ctl+" list-commands")
	}
	if len(queue) == 0 {
		return nil
	}
	return []RestoreStep{
		{"Queue the restores, at the version of etcd that old and new nodes both have. If a line prints nothing, its backup is gone: run status again.", queue},
		{"On every control-plane node, restart etcd-manager.", []string{"sudo pkill --exact etcd-manager"}},
		{"Wait until these list no command. /var/log/etcd.log on those nodes shows the progress.", list},
		{"On one control-plane node, forget the API servers that have gone. Try again until etcd answers.", []string{clearLeases}},
		{"On every node, the control plane's first, restart Kubernetes, which would otherwise miss changes. Then restart your own controllers.",
			[]string{"sudo pkill --signal KILL '^kube-'; sudo systemctl restart kubelet"}},
	}
}
