package checks

import (
	"errors"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func withType(group, instanceType string) func(*cluster) {
	return func(c *cluster) {
		edit(c.future.Groups, group, func(g *inspect.GroupConfig) { g.InstanceType = instanceType })
	}
}

func (c *cluster) editGroup(name string, change func(*v1alpha2.InstanceGroupSpec)) {
	edit(c.spec.Groups, name, change)
}

func withUserData(size int) func(*cluster) {
	return func(c *cluster) {
		edit(c.future.Groups, "control-plane-a", func(g *inspect.GroupConfig) { g.UserData = make([]byte, size) })
	}
}

func withMix(policy v1alpha2.MixedInstancesPolicySpec, quota int) func(*cluster) {
	return func(c *cluster) {
		c.quotas[standardQuota], c.quotas["L-34B43A08"] = quota, 2
		c.editGroup("nodes", func(g *v1alpha2.InstanceGroupSpec) { g.MixedInstancesPolicy = &policy })
	}
}

var launchScenarios = []scenario{
	{"instance-launch", "a type that the zone lacks", Fail, withType("control-plane-a", "m7i.4xlarge"), "does not offer in eu-west-1a", "spec.machineType=m5.large"},
	{"instance-launch", "a type that one of two zones lacks", Warn, func(c *cluster) {
		withType("nodes", "m7i.4xlarge")(c)
		c.editGroup("nodes", func(g *v1alpha2.InstanceGroupSpec) { g.Subnets = []string{"a", "b"} })
	}, "does not offer in eu-west-1a", ""},
	{"instance-launch", "a mix with one type that is offered", Pass, withMix(v1alpha2.MixedInstancesPolicySpec{Instances: []string{"m7i.4xlarge", "m5.large"}}, 100), "", ""},
	{"instance-launch", "user data at the limit", Pass, withUserData(16384), "", ""},
	{"instance-launch", "user data over it", Fail, withUserData(16385), "16385 bytes", "compressUserData"},
	{"instance-launch", "a disabled key", Fail, func(c *cluster) {
		c.keys = map[string]string{"mine": "Disabled"}
		c.editGroup("control-plane-a", func(g *v1alpha2.InstanceGroupSpec) { g.RootVolumeEncryptionKey = new("mine") })
	}, "mine is Disabled", "aws kms enable-key --region eu-west-1 --key-id mine"},
	{"instance-launch", "the account's default key", Fail, func(c *cluster) { c.keys = map[string]string{"": "PendingDeletion"} }, "default-key", "cancel-key-deletion"},
	{"instance-launch", "keys that may not be read", Unknown, func(c *cluster) { c.keyErr = errors.New("denied") }, "denied", ""},
	{"instance-launch", "those hide nothing else", Fail, func(c *cluster) { c.keyErr = errors.New("denied"); withUserData(20000)(c) }, "20000", ""},

	{"etcd-volumes", "renamed", Fail, func(c *cluster) { c.etcdVolumes[0].Name = "db" }, "vol-1", "--resources vol-1 --tags Key=Name,Value=a.etcd-main.example.com"},
	{"etcd-volumes", "two", Fail, func(c *cluster) {
		c.etcdVolumes = append(c.etcdVolumes, inspect.EtcdVolume{ID: "vol-2", Cluster: "main", Member: "a"})
	}, "vol-1 (attached), vol-2", "k8s.io/etcd/main"},
	{"etcd-volumes", "none", Fail, func(c *cluster) { c.etcdVolumes[0].Member = "b" }, "no volume", ""},
	{"etcd-volumes", "its key is disabled", Fail, func(c *cluster) { c.keys = map[string]string{"etcd-key": "Disabled"} }, "etcd-key", "enable-key"},

	{"vcpu-quota", "no room for one worker", Fail, func(c *cluster) { c.quotas[standardQuota] = 11 }, "10 of its 11", "--quota-code L-1216C47A --desired-value 12"},
	{"vcpu-quota", "room for one", Pass, func(c *cluster) { c.quotas[standardQuota] = 12 }, "", ""},
	{"vcpu-quota", "not for the whole surge", Warn, func(c *cluster) { c.quotas[standardQuota], c.options.Parallel = 12, "2" }, "up to 4 vCPUs", "--desired-value 14"},
	{"vcpu-quota", "full, with no surge", Pass, func(c *cluster) {
		c.quotas[standardQuota] = 10
		withRollingUpdate(model.RollingUpdate{MaxSurge: zero})(c)
	}, "", ""},
	{"vcpu-quota", "a larger control plane", Fail, func(c *cluster) { c.quotas[standardQuota] = 20; withType("control-plane-a", "m7i.4xlarge")(c) }, "14 more vCPUs", ""},
	{"vcpu-quota", "a family with its own quota", Fail, withType("nodes", "g5.large"), "L-DB2E81BA", ""},
	{"vcpu-quota", "spot has its own", Pass, withMix(v1alpha2.MixedInstancesPolicySpec{OnDemandAboveBase: new(int64(0))}, 10), "", ""},

	{"suspended-processes", "workers behind a load balancer", Fail, func(c *cluster) {
		c.workers().Suspended, c.workers().LoadBalancers.TargetGroups = []string{"AddToLoadBalancer"}, []string{"arn"}
	}, "AddToLoadBalancer", "resume-processes"},
	{"suspended-processes", "workers behind none", Pass, withSuspended("AddToLoadBalancer"), "", ""},
	{"cloud-provider", "Spotinst", Fail, func(c *cluster) {
		c.workers().Exists, c.wanted = false, []model.Addon{{Name: "spotinst-kubernetes-cluster-controller.addons.k8s.io"}}
	}, "Spotinst runs the groups nodes", ""},
}
