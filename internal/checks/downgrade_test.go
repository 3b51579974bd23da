package checks

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// serversGoBack has the control plane go from one version to another, and the workers stay at the latter.
func serversGoBack(from, to string, change func(*cluster)) func(*cluster) {
	return func(c *cluster) {
		c.backFrom, c.hops = v(from), []model.Hop{{Version: v(to)}}
		for i := range 3 {
			boot := model.Boot{Digest: "old", Version: v(to), Config: []byte("CAs: {kubernetes-ca: one}"), UserData: c.groups[i].Template.UserData, Image: "ami-1"}
			c.withConfigs(c.Groups[i].Name, string(boot.Config), "", string(boot.Config))
			c.Groups[i].Goal, c.groups[i].Goal = model.Goal{Restore: &boot}, model.Goal{Restore: &boot}
		}
		change(c)
	}
}

func aMinorBack(change func(*cluster)) func(*cluster) {
	return serversGoBack("1.31.9", "1.30.8", change)
}

func asItIs(*cluster) {}

func withMisfit(c *cluster) {
	c.misfits = []inspect.Misfit{{Object: "Pod shop/web-1", Subject: "Deployment shop/web", Harm: inspect.Changed, Fields: []string{"spec.hostUsers"}}}
}

var downgradeScenarios = []scenario{
	{"version-path", "the control plane, a minor back", Pass, aMinorBack(asItIs), "no worker left newer", ""},
	{"version-path", "the control plane, two minors back", Fail, serversGoBack("1.32.5", "1.30.8", asItIs), "skips a minor version", "one minor"},
	{"version-path", "a worker would stay newer", Fail, serversGoBack("1.30.8", "1.29.4", asItIs), "nodes would stay newer", ""},
	{"tested-versions", "a tested pair", Pass, aMinorBack(asItIs), "1.31 to 1.30 has been tested", ""},
	{"tested-versions", "a later pair", Fail, serversGoBack("1.35.1", "1.34.3", asItIs), "1.35 to 1.34 has not been tested", "--skip-check tested-versions"},
	{"tested-versions", "a later patch", Pass, serversGoBack("1.35.2", "1.35.1", asItIs), "stays", ""},
	{"objects-accepted", "ordinary objects", Pass, aMinorBack(asItIs), "takes every object", ""},
	{"objects-accepted", "a field would be lost", Fail, aMinorBack(withMisfit), "would change Pod shop/web-1 (spec.hostUsers)", "--skip-check objects-accepted"},
	{"objects-accepted", "within a minor", Pass, serversGoBack("1.30.13", "1.30.8", withMisfit), "stays", ""},
	{"objects-accepted", "no API", Unknown, aMinorBack(func(c *cluster) { c.isOnlyServerDown = true }), "the API is down", "--skip-check"},
	{"old-configuration", "a manifest that the old node cannot run", Fail, aMinorBack(func(c *cluster) { c.staticPodProblems = []string{"etcd.yaml is gone"} }), "etcd.yaml is gone", ""},
}

func TestAnOlderServerThatCannotBeAskedBlocks(t *testing.T) {
	c := healthy()
	aMinorBack(func(c *cluster) { c.dryRunErr = errors.New("no such download") })(c)
	require.ErrorContains(t, Run(c.facts()).Err(), "objects-accepted")
}
