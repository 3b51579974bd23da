package checks

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// withLinks is a move from 3.5.21 to 3.6.12, where each manifest runs 3.5.21 on a binary of its own, and the old one has some more.
func withLinks(oldBinary, newBinary string, oldHas ...string) func(*cluster) {
	return func(c *cluster) {
		withEtcd("3.5.21", "3.6.12", "3.5.21", newBinary)(c)
		c.published.EtcdBinaries["main"] = append(oldHas, "3.5.21", oldBinary)
		c.published.EtcdLinks = map[string]map[string]string{"main": {"3.5.21": oldBinary}}
		c.future.EtcdLinks = map[string]map[string]string{"main": {"3.5.21": newBinary}}
	}
}

func withoutBackupWhen(change func(*cluster)) func(*cluster) {
	return func(c *cluster) {
		c.backup = time.Time{}
		change(c)
	}
}

func withStatefulSet(from string, path ...string) func(*cluster) {
	return func(c *cluster) {
		c.controlPlaneAt(from)
		c.to(path...)
		c.addPods("db", model.KindStatefulSet, 2)
	}
}

var etcdScenarios = []scenario{
	{"etcd-version", "a skipped minor", Fail, withEtcd("3.5.31", "3.7.3", "3.5.31", "3.6.9", "3.6.16"), "skip a minor version, from 3.5.31 to 3.7.3", "version=3.6.16"},
	{"etcd-version", "a skipped minor that kops lacks", Fail, withEtcd("3.4.13", "3.6.5", "3.4.13"), "skip a minor", "a kops that has etcd 3.5"},
	{"etcd-version", "an old 3.5 on a repaired binary", Warn, withLinks("3.5.21", "3.5.31"), "cannot be undone", ""},
	{"etcd-version", "an old 3.5 on an old binary", Fail, withLinks("3.5.21", "3.5.25"), "3.5.26", "Use a later kops"},
	{"etcd-version", "old nodes could move by themselves", Fail, withLinks("3.5.25", "3.5.31", "3.6.12"), "3.5.26", "version=3.5.31"},
	{"etcd-version", "old nodes have only another 3.6", Warn, withLinks("3.5.25", "3.5.31", "3.6.6"), "cannot be undone", ""},
	{"etcd-version", "old nodes have a repaired binary too", Warn, withLinks("3.5.31", "3.5.35", "3.6.12"), "cannot be undone", ""},

	{"etcd-backup", "none", Fail, func(c *cluster) { c.backup = time.Time{} }, "no backup in s3://b/main", "etcd.log"},
	{"etcd-backup", "stale", Fail, func(c *cluster) { c.backup = time.Now().Add(-2 * time.Hour) }, "last backup", ""},
	{"etcd-backup", "none, with only workers left", Warn, withoutBackupWhen(func(c *cluster) { c.controlPlaneAt("1.31.9") }), "no backup", ""},
	{"etcd-backup", "none, with a control-plane node outdated", Fail, withoutBackupWhen(func(c *cluster) {
		c.controlPlaneAt("1.31.9")
		c.groups[1].Instances[0].Revision = "lt:0"
	}), "no backup", ""},
	{"etcd-backup", "none, and etcd moves with no node replaced", Fail, withoutBackupWhen(func(c *cluster) {
		c.controlPlaneAt("1.31.9")
		withEtcd("3.5.26", "3.6.5", "3.5.26")(c)
	}), "no backup", ""},

	{"kubernetes-patch", "1.34.0", Fail, withStatefulSet("1.33.9", "1.34.0"), "StatefulSet shop/db", "--to 1.34.3"},
	{"kubernetes-patch", "1.34.1 on the way", Fail, withStatefulSet("1.33.9", "1.34.1", "1.35.2"), "1.34.1 restarts", "--via 1.34.3"},
	{"kubernetes-patch", "the first that is fixed", Pass, withStatefulSet("1.33.9", "1.34.2"), "", ""},
	{"kubernetes-patch", "from 1.34.0", Pass, withStatefulSet("1.34.0", "1.34.1"), "", ""},
	{"kubernetes-patch", "no StatefulSet", Pass, func(c *cluster) { c.to("1.34.0") }, "", ""},
}

func TestARollOfWorkersNeedsNoBackup(t *testing.T) {
	c := healthy()
	c.to("1.30.8")
	c.backup, c.workers().Instances[0].Revision = time.Time{}, "lt:0"
	facts := c.facts()
	facts.KeepsVersion = true
	require.Equal(t, Warn, Run(facts).of("etcd-backup").Result)
}

func TestBackupsThatCannotBeListedBlockOnlyANewMinorOfEtcd(t *testing.T) {
	judge := func(c *cluster, err error) Report {
		facts := c.facts()
		facts.Backups = func(string) (model.Backups, error) { return model.Backups{}, err }
		return Run(facts)
	}
	denied, c := errors.New("access denied"), healthy()
	require.NoError(t, judge(c, denied).Err())

	withEtcd("3.5.26", "3.6.5", "3.5.26")(c)
	require.ErrorContains(t, judge(c, denied).Err(), "etcd-backup")
	require.ErrorIs(t, judge(c, fault.Transient(denied)).Outage(), denied, "it is tried again")
}

func backupsOf(taken time.Time, version model.Version) model.Backups {
	return model.Backups{Newest: model.Backup(taken.UTC().Format(time.RFC3339) + "-000001"), Version: version}
}

func TestAMinorOfEtcdIsSkippedByWhatRunsAndNotByWhatWasPublished(t *testing.T) {
	c := healthy()
	require.Equal(t, Pass, Run(c.facts()).of("etcd-version").Result)
	c.backedUpEtcd, c.future.EtcdBinaries["main"] = v("3.3.17"), append(c.future.EtcdBinaries["main"], "3.3.17")
	require.Contains(t, Run(c.facts()).of("etcd-version").Message, "would skip a minor version, from 3.3.17")
}
