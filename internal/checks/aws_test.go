package checks

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func withSuspended(processes ...string) func(*cluster) {
	return func(c *cluster) { c.workers().Suspended = processes }
}

func withStrayNode(node model.Node) func(*cluster) {
	return func(c *cluster) {
		node.Name, node.Kubelet, node.Ready = "stray", c.Version, true
		c.nodes = append(c.nodes, node)
	}
}

// withNewPolicies is a newer kops that renders these policies for the workers.
func withNewPolicies(documents ...string) func(*cluster) {
	return func(c *cluster) {
		c.kops, c.future.WorkerPolicies = v("1.36.2"), nil
		for _, document := range documents {
			c.future.WorkerPolicies = append(c.future.WorkerPolicies, model.Policy{Role: nodesRole, Document: []byte(document)})
		}
	}
}

// withKops137 renders no policy for workers whose role allows one action today.
func (c *cluster) withKops137(action string) {
	c.kops, c.future.WorkerPolicies, c.policies[nodesRole] = v("1.37.0"), nil, policyOf(action)
}

func withWarmPoolHook(kops string, mode state.Mode) func(*cluster) {
	return func(c *cluster) {
		c.kops, c.options.Mode = v(kops), mode
		c.policies[nodesRole] = policyOf("autoscaling:DescribeLifecycleHooks", "autoscaling:CompleteLifecycleAction")
		c.future.WorkerPolicies[0].Document = []byte(c.policies[nodesRole])
		for _, config := range []inspect.Config{c.published, c.future} {
			edit(config.Groups, "nodes", func(g *inspect.GroupConfig) { g.CompletesHook = true })
		}
	}
}

const (
	repository = "https://user:hunter2@files.example"
	oldKubelet = repository + "/v1.30.8/kubelet"
	newKubelet = repository + "/v1.31.9/kubelet"
)

func withFiles(before, after inspect.Presence) func(*cluster) {
	return func(c *cluster) {
		c.spec.Cluster.Assets = &v1alpha2.AssetsSpec{FileRepository: new(repository)}
		c.published.Groups["nodes"] = inspect.GroupConfig{Files: map[string][]string{"amd64": {oldKubelet}}}
		edit(c.future.Groups, "nodes", func(g *inspect.GroupConfig) {
			g.Files = map[string][]string{"amd64": {newKubelet}, "arm64": {newKubelet + "-arm64"}}
		})
		c.mirrored = map[string]inspect.Presence{oldKubelet: before, newKubelet: after, newKubelet + "-arm64": inspect.Absent}
	}
}

func withImages(presence inspect.Presence) func(*cluster) {
	return func(c *cluster) {
		c.spec.Cluster.Assets = &v1alpha2.AssetsSpec{ContainerRegistry: new("registry.example")}
		c.future.ControlPlaneImages = []string{"registry.example/etcd:3.5", "other.example/x:1"}
		c.mirrored = map[string]inspect.Presence{"registry.example/etcd:3.5": presence, "other.example/x:1": inspect.Absent}
	}
}

func withEtcd(now, next string, binaries ...string) func(*cluster) {
	return func(c *cluster) {
		c.published.Completed.EtcdClusters[0].Version, c.future.Completed.EtcdClusters[0].Version = now, next
		c.future.EtcdBinaries["main"] = append(binaries, next)
	}
}

func withKeysFor(left time.Duration) func(*cluster) {
	return func(c *cluster) { c.credentials = model.Credentials{Temporary: true, Expires: time.Now().Add(left)} }
}

var withoutRandom = policyOf("ec2:Describe*")

var awsScenarios = []scenario{
	{"etcd-members", "one is down", Fail, func(c *cluster) { c.etcdPods[1].Ready = false }, "control-plane-b", "quorum"},
	{"etcd-members", "etcd does not answer", Fail, func(c *cluster) { c.etcdErr = errors.New("etcd failed") }, "etcd failed", ""},
	{"etcd-version", "the manifest lacks it", Fail, func(c *cluster) { c.published.Completed.EtcdClusters[0].Version = "3.4.13" }, "runs 3.4.13", ""},
	{"etcd-version", "backwards", Fail, func(c *cluster) { c.published.Completed.EtcdClusters[0].Version = "3.6.5" }, "go back", "version=3.6.5"},
	{"etcd-version", "a new minor", Warn, withEtcd("3.5.26", "3.6.5", "3.5.26"), "from 3.5.26 to 3.6.5", "backup"},
	{"etcd-version", "3.6 too soon", Fail, withEtcd("3.5.25", "3.6.5", "3.5.25", "3.5.31", "3.5.9"), "from 3.5.25 to 3.6.5", "version=3.5.31'`, `kubectl annotate"},
	{"etcd-version", "3.6 too soon, with no fixed 3.5", Fail, withEtcd("3.5.21", "3.6.5", "3.5.21"), "3.5.26", "Use a later kops"},
	{"etcd-members", "no way to ask", Fail, func(c *cluster) { c.etcdErr = model.ErrNoPortForward }, "port-forward", "pods/portforward"},
	{"etcd-members", "a group with no instance", Fail, func(c *cluster) { c.groups[2].Instances = nil }, "control-plane-c has no instance", "quorum"},
	{"aws-credentials", "keys with no known end", Warn, func(c *cluster) { c.credentials.Temporary = true }, "may take 60 minutes", "AWS_CREDENTIAL_EXPIRATION"},
	{"aws-credentials", "keys that outlast the run", Pass, withKeysFor(2 * time.Hour), "120 minutes", ""},
	{"aws-credentials", "keys that do not", Warn, withKeysFor(50 * time.Minute), "expire in 50 minutes, and the run may take 60", "role_arn"},
	{"aws-credentials", "minutes left", Fail, withKeysFor(5 * time.Minute), "expire in 5 minutes", "new keys"},
	{"aws-permissions", "a denial", Fail, func(c *cluster) { c.denied = inspect.DetachInstances }, "autoscaling:DetachInstances for nodes: no policy", "permissions.md"},
	{"aws-permissions", "in a plan", Warn, func(c *cluster) { c.denied, c.planOnly = inspect.DetachInstances, true }, "DetachInstances", ""},
	{"aws-permissions", "of what terraform calls", Warn, func(c *cluster) { c.denied, c.options.Mode = inspect.CreateLaunchTemplateVersion, state.Terraform }, "control-plane-a", ""},
	{"aws-permissions", "of what a pipeline calls", Pass, func(c *cluster) { c.denied, c.options.Mode = inspect.CreateLaunchTemplateVersion, state.External }, "", ""},
	{"aws-permissions", "of what a termination hook needs", Fail, func(c *cluster) {
		c.denied, c.options.Mode, c.hooks = inspect.UpdateGroup, state.Terraform, []string{"backup"}
	}, "UpdateAutoScalingGroup for nodes", ""},
	{"aws-permissions", "of what an only target needs", Fail, func(c *cluster) {
		c.denied, c.options.Mode = inspect.UpdateGroup, state.External
		c.workers().Instances, c.workers().LoadBalancers.Classic = c.workers().Instances[:1], []string{"web"}
	}, "UpdateAutoScalingGroup for nodes", ""},
	{"autoscalers-running", "no replicas", Warn, func(c *cluster) { c.autoscalers = []model.Autoscaler{{Namespace: "scaling", Name: "aws"}} }, "scaling/aws has 0 replicas", "earlier run"},
	{"autoscalers-running", "a limit of 0", Warn, func(c *cluster) {
		c.pools = []model.Pool{{Kind: model.NodePool, Name: "spot", Spec: []byte(`{"limits":{"cpu":"0"}}`)}}
	}, "NodePool spot has a limit of 0", ""},
	{"single-control-plane", "one", Warn, func(c *cluster) { c.Groups = c.Groups[2:] }, "API is down", ""},
	{"spot-control-plane", "a price", Warn, func(c *cluster) { c.spec.Groups["control-plane-a"] = v1alpha2.InstanceGroupSpec{MaxPrice: new("1")} }, "control-plane-a", "--unset spec.maxPrice"},
	{"spot-control-plane", "a mix", Warn, func(c *cluster) {
		c.spec.Groups["control-plane-a"] = v1alpha2.InstanceGroupSpec{MixedInstancesPolicy: &v1alpha2.MixedInstancesPolicySpec{OnDemandAboveBase: new(int64(0))}}
	}, "spot", "onDemandBase=1"},
	{"spot-control-plane", "spot workers", Pass, withWorkerSpec(v1alpha2.InstanceGroupSpec{MaxPrice: new("1")}), "", ""},

	{"groups-match", "a group with no ASG", Fail, func(c *cluster) { c.groups[0].Exists = false }, "control-plane-a has no Auto Scaling group", ""},
	{"groups-match", "an ASG with no group", Warn, func(c *cluster) { c.strayASGs = []string{"old.example.com"} }, "old.example.com", ""},
	{"groups-match", "an instance with no Node", Warn, func(c *cluster) { c.nodes = c.nodes[:4] }, "nodes-1", "diagnose"},
	{"groups-match", "a Node with no group", Fail, withStrayNode(model.Node{}), "stray", ""},
	{"groups-match", "a Node that has just come", Warn, withStrayNode(model.Node{Created: time.Now()}), "stray", ""},
	{"groups-match", "a Node of Karpenter's", Pass, withStrayNode(model.Node{Karpenter: true}), "", ""},

	{"config-hashes", "one byte changed", Fail, func(c *cluster) { c.workers().Config.Raw[0]++ }, "group nodes cannot boot", "kops update cluster"},
	{"config-hashes", "half upgraded", Warn, func(c *cluster) { c.controlPlaneAt("1.31.9"); c.workers().Config.Raw[0]++ }, "cannot boot", "Go ahead"},

	{"suspended-processes", "in AWS", Fail, withSuspended("AZRebalance", "Launch"),
		"has Launch suspended", "--auto-scaling-group-name nodes.example.com --scaling-processes Launch`"},
	{"suspended-processes", "in the spec", Fail, withWorkerSpec(v1alpha2.InstanceGroupSpec{SuspendProcesses: []string{"AZRebalance", "HealthCheck"}}),
		"HealthCheck", "--unset spec.suspendProcesses --set spec.suspendProcesses=AZRebalance`"},
	{"suspended-processes", "rebalancing", Pass, withSuspended("AZRebalance"), "", ""},
	{"launch-failures", "no capacity", Warn, func(c *cluster) { c.workers().Desired, c.launchFailure = 3, "no Spot capacity" }, "no Spot capacity", ""},
	{"launch-failures", "none since it became whole", Pass, func(c *cluster) { c.launchFailure = "no Spot capacity" }, "", ""},

	{"subnet-room", "full", Fail, func(c *cluster) { c.free = 0 }, "subnet-1 has 0 free", "maxSurge=0"},
	{"subnet-room", "full, with no surge", Pass, func(c *cluster) { c.free = 0; withRollingUpdate(model.RollingUpdate{MaxSurge: zero})(c) }, "", ""},
	{"subnet-room", "groups that share it surge together", Warn, func(c *cluster) {
		c.addGroup("more", model.Worker, 2)
		c.free, c.options.Parallel = 3, "100%"
	}, "needs up to 4 addresses in subnet-1, which has 3 free", "--parallel 3."},
	{"subnet-room", "room for a group's own cap", Pass, func(c *cluster) {
		withRollingUpdate(model.RollingUpdate{MaxUnavailable: zero})(c)
		c.free, c.options.Parallel = 1, "100%"
	}, "", ""},
	{"subnet-room", "room for the budget", Pass, func(c *cluster) {
		c.addGroup("more", model.Worker, 2)
		c.free, c.options.Parallel = 3, "3"
	}, "", ""},
	{"subnet-room", "no room for the pods", Warn, func(c *cluster) {
		c.addPods("many", "ReplicaSet", 98)
		c.free, c.spec.Cluster.LegacyNetworking = 10, &v1alpha2.NetworkingSpec{AmazonVPC: &v1alpha2.AmazonVPCNetworkingSpec{}}
	}, "about 21 addresses", ""},

	{"iam-permissions", "one is lost", Fail, withNewPolicies(withoutRandom), "takes kms:GenerateRandom from", `""Action"":[""kms:GenerateRandom""]`},
	{"iam-permissions", "bridged", Pass, withNewPolicies(withoutRandom, policyOf("KMS:*")), "keeps", ""},
	{"iam-permissions", "allowed on one key only", Fail, withNewPolicies(withoutRandom, `{"Statement":{"Effect":"Allow","Action":"kms:*","Resource":"arn:key"}}`), "kms:", ""},
	{"iam-permissions", "beside the user's own", Fail, func(c *cluster) {
		withNewPolicies(withoutRandom)(c)
		c.spec.Cluster.AdditionalPolicies = map[string]string{"node": `[{"Sid": "mine"}]`}
	}, "kms:", `node=[{""Sid"":""mine""},{`},
	{"iam-permissions", "the workers have this nodeup", Pass, func(c *cluster) { withNewPolicies(withoutRandom)(c); c.kops = v("1.32.0") }, "", ""},
	{"iam-permissions", "gossip workers read S3", Fail, func(c *cluster) {
		withNewPolicies(c.policies[nodesRole])(c)
		c.published.Groups["nodes"] = inspect.GroupConfig{Gossip: true}
		c.policies["additional."+nodesRole] = `{"Statement":[{"Effect":"Allow","Action":"s3:Get*","Resource":"arn:igconfig/*"}]}`
	}, "s3:GetObject", `""Resource"":[""arn:igconfig/*""]`},

	{"iam-permissions", "kops 1.37 and an ordinary cluster", Pass, func(c *cluster) { c.withKops137("ec2:DescribeInstanceTypes") }, "", ""},
	{"iam-permissions", "kops 1.37 deletes a policy that is needed", Fail, func(c *cluster) { c.withKops137("kms:GenerateRandom") }, "takes kms:GenerateRandom", "additionalPolicies"},
	{"iam-permissions", "pods that have ENIs", Fail, func(c *cluster) {
		c.withKops137("ec2:DescribeInstanceTypes")
		c.published.Completed.LegacyNetworking = &v1alpha2.NetworkingSpec{AmazonVPC: &v1alpha2.AmazonVPCNetworkingSpec{}}
	}, "takes ec2:DescribeInstanceTypes", ""},
	{"iam-permissions", "the first update drops a warm pool's hook", Fail, withWarmPoolHook("1.32.0", state.Direct), "autoscaling:CompleteLifecycleAction", "additionalPolicies"},
	{"iam-permissions", "that hook, bridged", Pass, func(c *cluster) {
		withWarmPoolHook("1.32.0", state.Direct)(c)
		c.future.WorkerPolicies = append(c.future.WorkerPolicies, model.Policy{Name: "additional." + nodesRole, Document: []byte(c.policies[nodesRole])})
	}, "keeps", ""},
	{"iam-permissions", "that hook through terraform", Pass, withWarmPoolHook("1.32.0", state.Terraform), "", ""},
	{"iam-permissions", "that hook with kops 1.37", Pass, withWarmPoolHook("1.37.0", state.Direct), "", ""},

	{"mirror-files", "all that the nodes need", Pass, withFiles(inspect.Present, inspect.Present), "all 1 file", ""},
	{"mirror-files", "one is missing", Fail, withFiles(inspect.Present, inspect.Absent), "https://files.example/v1.31.9/kubelet", "kops get assets --copy"},
	{"mirror-files", "one is refused, as by S3", Fail, withFiles(inspect.Present, inspect.Refused), "lacks", ""},
	{"mirror-files", "closed to us", Unknown, withFiles(inspect.Refused, inspect.Refused), "cannot see any file", ""},
	{"mirror-images", "all there", Pass, withImages(inspect.Present), "all 1 image", ""},
	{"mirror-images", "one is missing", Fail, withImages(inspect.Absent), "registry.example/etcd:3.5", "kops get assets --copy"},
	{"mirror-images", "no login", Unknown, withImages(inspect.Refused), "cannot see any image", ""},
}

func TestAMirrorsPasswordReachesNoFinding(t *testing.T) {
	for _, before := range []inspect.Presence{inspect.Present, inspect.Refused} {
		c := healthy()
		withFiles(before, inspect.Absent)(c)
		finding := Run(c.facts()).of("mirror-files")
		require.NotEqual(t, Pass, finding.Result)
		for _, text := range append(finding.Objects, finding.Message, finding.Fix) {
			require.NotContains(t, text, "hunter2")
		}
	}
}

func TestNoMirrorIsAskedUnlessTheSpecNamesOne(t *testing.T) {
	c := healthy()
	withFiles(inspect.Present, inspect.Present)(c)
	withImages(inspect.Present)(c)
	c.spec.Cluster.Assets = nil
	facts := c.facts()
	facts.HasFile = func(name string) (inspect.Presence, error) {
		t.Errorf("asked for %s", name)
		return inspect.Absent, nil
	}
	facts.HasImage = facts.HasFile
	require.NoError(t, Run(facts).Err())
}
