package model

import (
	"slices"
	"strings"
	"time"
)

// EtcdSpecFile, in a backup store, has the version that etcd-manager is to run.
const EtcdSpecFile = "control/etcd-cluster-spec"

// BackupLife is how long etcd-manager keeps every backup. After that it keeps only the earliest of each clock hour, for a week.
const BackupLife = time.Hour

// Backup is the name of one of etcd-manager's backups, such as 2025-01-31T12:00:00Z-000042.
type Backup string

// Taken is zero for any other name.
func (b Backup) Taken() time.Time {
	stamp, _, _ := strings.Cut(string(b), "Z-")
	taken, _ := time.Parse(time.RFC3339, stamp+"Z")
	return taken
}

// Backups is what one etcd cluster can be restored from. It is zero if there is nothing.
type Backups struct {
	Newest Backup
	// Lasting is the newest of those that outlive BackupLife.
	Lasting Backup
	// Version is that of the member which Newest was taken from, if that is known.
	Version Version
}

// ChooseBackups takes all that a store has.
func ChooseBackups(all []Backup) (chosen Backups) {
	for _, backup := range slices.Sorted(slices.Values(all)) {
		if backup.Taken().IsZero() {
			continue
		}
		chosen.Newest = backup
		if backup.Taken().Truncate(time.Hour).After(chosen.Lasting.Taken()) {
			chosen.Lasting = backup
		}
	}
	return chosen
}
