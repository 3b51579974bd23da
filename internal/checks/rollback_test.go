package checks

import (
	"bytes"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func withGoal(goal func(*cluster) model.Goal) func(*cluster) {
	return func(c *cluster) {
		wanted := goal(c)
		c.Groups[3].Goal, c.workers().Goal = wanted, wanted
	}
}

func goingBack(change func(*cluster, *model.Boot)) func(*cluster) {
	return withGoal(func(c *cluster) model.Goal {
		boot := model.Boot{Digest: "old", Version: c.Version, Config: []byte("CAs: {kubernetes-ca: one}"), UserData: c.workers().Template.UserData, Image: "ami-1"}
		c.withConfigs("nodes", string(boot.Config), "", string(boot.Config))
		change(c, &boot)
		return model.Goal{Restore: &boot}
	})
}

func toAnOlderNodeup(policy string) func(*cluster) {
	return goingBack(func(c *cluster, boot *model.Boot) {
		boot.UserData = bytes.ReplaceAll(boot.UserData, []byte("1.32.0"), []byte("1.31.0"))
		c.future.WorkerRole, c.policies = nodesRole, map[string]string{nodesRole: policy}
	})
}

func mayNotAttach(state model.InstanceState) func(*cluster) {
	return goingBack(func(c *cluster, _ *model.Boot) {
		c.denied, c.workers().Instances[0].State = inspect.AttachInstances, state
	})
}

func withBudgetOnWorkers(leftOut bool) func(*cluster) {
	return withGoal(func(c *cluster) model.Goal {
		c.addBudget("web", minAvailable("2"))
		return model.Goal{LeftOut: leftOut}
	})
}

var rollbackScenarios = []scenario{
	{"old-configuration", "nothing stands in its way", Pass, goingBack(func(*cluster, *model.Boot) {}), "can still boot", ""},
	{"old-configuration", "its image is gone", Fail, goingBack(func(_ *cluster, boot *model.Boot) { boot.Image = "ami-gone" }), "ami-gone", "--skip-group nodes"},
	{"old-configuration", "its CA is gone", Fail, goingBack(func(_ *cluster, boot *model.Boot) { boot.Config = []byte("CAs: {kubernetes-ca: zero}") }), "CAs.kubernetes-ca", ""},
	{"old-configuration", "its nodeup has lost a permission", Fail, toAnOlderNodeup(withoutRandom), "lacks kms:GenerateRandom", "additionalPolicies"},
	{"old-configuration", "its nodeup has kept them", Pass, toAnOlderNodeup(policyOf("*")), "", ""},
	{"old-configuration", "another group is half rolled", Fail, func(c *cluster) {
		goingBack(func(*cluster, *model.Boot) {})(c)
		c.addGroup("batch", model.Worker, 1)
		c.groups[4].Goal.LeftOut, c.groups[4].Instances[0].State = true, model.Detached
	}, "batch is left out", ""},
	{"aws-permissions", "an old worker cannot be put back", Fail, mayNotAttach(model.Detached), "autoscaling:AttachInstances for nodes", "permissions.md"},
	{"aws-permissions", "no old worker is to be put back", Pass, mayNotAttach(model.InService), "", ""},
	{"old-configuration", "its template version is gone", Fail, goingBack(func(_ *cluster, boot *model.Boot) { boot.Digest = "" }), "only its image and user data", "roll"},
	{"old-configuration", "it had other instance types", Fail, goingBack(func(_ *cluster, boot *model.Boot) { boot.Overrides = []string{"m5.large"} }), "m5.large", "roll"},
	{"version-path", "a rollback too far", Fail, goingBack(func(_ *cluster, boot *model.Boot) { boot.Version = v("1.27.9") }), "back to 1.27.9", ""},
	{"disruption-budgets", "in a group that is chosen", Fail, withBudgetOnWorkers(false), "can never allow", ""},
	{"disruption-budgets", "in a group that is left out", Pass, withBudgetOnWorkers(true), "", ""},
}
