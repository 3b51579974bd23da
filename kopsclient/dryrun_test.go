package kopsclient

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// The file is what kops 1.36.2 printed in the lab.
func TestParseRecordedDryRun(t *testing.T) {
	report, err := os.ReadFile("testdata/dry-run-1.36.2-filtered.txt")
	require.NoError(t, err)
	changes, err := parseDryRun(string(report), writer{})
	require.NoError(t, err)
	require.Equal(t, model.Changes{
		{Address: "LaunchTemplate/control-plane-us-east-1a.masters.lab.k8s.local", Action: "update", Kind: model.Routine, Fields: []string{"UserData"}},
		{Address: "ManagedFile/cluster-completed.spec", Action: "update", Kind: model.Content, Fields: []string{"Contents"}},
		{Address: "ManagedFile/nodeupconfig-control-plane-us-east-1a", Action: "update", Kind: model.Content, Fields: []string{"Contents"}},
	}, changes)
}

func TestParseDryRunTellsDeletionsAndDriftApart(t *testing.T) {
	changes, err := parseDryRun("Will create resources:\n  AddonManifest/new\n  \tLocation\tsomewhere\n\n"+
		"Will modify resources:\n  ManagedFile/drift\n  \tContents            \n  \t    \t- image: a:1@sha256:abc\n  \t    \t+ image: a:1\n  \t    \tWill delete:\n\n"+
		"Items will be deleted only when the --prune flag is specified:\n  SecurityGroupRule    sg-1: port=22 protocol=tcp\n\n"+
		"Items will be deleted during update:\n  LaunchTemplate       stray\n\nMust specify --yes to apply changes\n", writer{})
	require.NoError(t, err)
	require.Equal(t, model.Changes{
		{Address: "AddonManifest/new", Action: "create", Kind: model.Content},
		{Address: "ManagedFile/drift", Action: "update", Kind: model.Routine, Fields: []string{"Contents"}},
		{Address: "SecurityGroupRule/sg-1: port=22 protocol=tcp", Action: "delete", Kind: model.Deferred},
		{Address: "LaunchTemplate/stray", Action: "delete", Kind: model.Destructive},
	}, changes)
}

func TestDryRunThatResizesAGroupNeedsLeave(t *testing.T) {
	changes, err := parseDryRun("Will modify resources:\n  AutoscalingGroup/a\n  \tMaxSize \t 40 -> 10\n\n"+
		"  AutoscalingGroup/b\n  \tTags \t {} -> {a: b}\n\nMust specify --yes to apply changes\n", writer{})
	require.NoError(t, err)
	require.Equal(t, []string{"update AutoscalingGroup/a (maxSize: 40 → 10; AWS may terminate instances with no drain)"}, changes.Refused(nil).Strings())
}

func TestAnEditThatWasUndoneIsNoChangeOfContent(t *testing.T) {
	changes, err := parseDryRun("Will modify resources:\n  ManagedFile/cluster-completed.spec\n  \tContents\n  \t \t+   generation: 5\n  \t \t-   generation: 3\n\n"+
		"Must specify --yes to apply changes\n", writer{})
	require.NoError(t, err)
	require.Equal(t, model.Routine, changes[0].Kind)
}

func TestDryRunThatIsNotUnderstoodIsRefused(t *testing.T) {
	for _, report := range []string{"", "Will modify resources:\n  VPC/x\n", "Will replace resources:\n  VPC/x\nMust specify --yes to apply changes\n"} {
		_, err := parseDryRun(report, writer{})
		require.Error(t, err, report)
	}
}

// dryRunOf takes "action|address|field|value|field|value", with a semicolon between entries.
func dryRunOf(t *testing.T, kops writer, entries string) model.Changes {
	t.Helper()
	report := ""
	for entry := range strings.SplitSeq(entries, ";") {
		parts := strings.Split(entry, "|")
		report += "Will " + parts[0] + " resources:\n  " + parts[1] + "\n"
		for field := range slices.Chunk(parts[2:], 2) {
			report += "  \t" + field[0] + "  \t" + field[1] + "\n"
		}
	}
	changes, err := parseDryRun(report+"\nMust specify --yes to apply changes\n", kops)
	require.NoError(t, err)
	return changes
}

func TestOnlyWhatIsKnownIsRoutineInADryRun(t *testing.T) {
	const disk = `{"DeviceName":"/dev/xvdd","EbsEncrypted":%t,"EbsVolumeSize":%d,"EbsVolumeType":"gp3"}`
	disks := func(before, after string) string {
		return "modify|LaunchTemplate/a|BlockDeviceMappings| [" + before + "] -> [" + after + "]"
	}
	// named is what a bare approval does not cover.
	for entry, want := range map[string]struct{ refusal, named string }{
		"create|EBSVolume/a.etcd-main.c":                                                 {"new, empty volume", "create"},
		"create|NetworkLoadBalancer/api.c":                                               {"new address", "create"},
		"create|VPC/c":                                                                   {"another network", "create"},
		"create|Keypair/kubernetes-ca":                                                   {"not routine to create it", ""},
		"create|NoSuchTaskYet/x":                                                         {"not routine to create it", ""},
		"create|MirrorKeystore/mirror":                                                   {},
		"create|IAMRolePolicy/additional.nodes.c":                                        {"allowed more than today", "PolicyDocument"},
		"modify|IAMRolePolicy/masters.c|PolicyDocument|":                                 {},
		"modify|IAMRolePolicy/additional.masters.c|PolicyDocument|||+   \"s3:*\",":       {"PolicyDocument gains s3:*", "PolicyDocument"},
		"modify|IAMRole/masters.c|RolePolicyDocument|":                                   {"who may use a role", "RolePolicyDocument"},
		"modify|ManagedFile/keys.json|Contents|":                                         {"not routine to change Contents", ""},
		"modify|ManagedFile/kops-version.txt|PublicACL| false -> true":                   {"not routine to change PublicACL", ""},
		"modify|EBSVolume/a.etcd-main.c|SizeGB| 20 -> 10":                                {"SizeGB: 20 → 10", ""},
		"modify|LaunchTemplate/a|ImageID| ami-1 -> ami-2":                                {},
		"modify|LaunchTemplate/a.c|InstanceType| m5.large -> t3.nano":                    {},
		"modify|LaunchTemplate/a.masters.c|InstanceType| m5.large -> t3.nano":            {"machineType: m5.large → t3.nano", ""},
		"modify|LaunchTemplate/a|RootVolumeSize| 64 -> 128":                              {},
		"modify|LaunchTemplate/a|RootVolumeSize| 128 -> 64":                              {"not routine to change rootVolume.size", ""},
		"modify|LaunchTemplate/a|RootVolumeEncryption| true -> false":                    {"would not be encrypted", "rootVolume.encryption"},
		"modify|LaunchTemplate/a|RootVolumeEncryption| false -> true":                    {"rootVolume.encryption: false → true", ""},
		"modify|LaunchTemplate/a|HTTPTokens| required -> optional":                       {"httpTokens: required → optional", "instanceMetadata.httpTokens"},
		"modify|LaunchTemplate/a|HTTPPutResponseHopLimit| 1 -> 3":                        {"pods could reach", "instanceMetadata.httpPutResponseHopLimit"},
		"modify|LaunchTemplate/a|AssociatePublicIP| false -> true":                       {"public addresses", "associatePublicIP"},
		"modify|LaunchTemplate/a|SecurityGroups| [id:sg-1] -> [name:a id:sg-1, id:sg-2]": {"securityGroups gains sg-2", "securityGroups"},
		disks(fmt.Sprintf(disk, true, 10), fmt.Sprintf(disk, true, 20)):                  {},
		disks(fmt.Sprintf(disk, true, 10), fmt.Sprintf(disk, false, 10)):                 {"would not be encrypted", "volumes[/dev/xvdd].encrypted"},
		"modify|LaunchTemplate/a|ImageID| ami-1 -> ami-2|RootVolumeSize| <nil> -> 20|RootVolumeType|  -> gp3|RootVolumeEncryption| <nil> -> true|BlockDeviceMappings| [" +
			fmt.Sprintf(disk, true, 20) + "] -> <nil>": {},
		"modify|LaunchTemplate/a|Tags| {a: 1, b: 2} -> {c: 3, b: 2, a: 1}":       {},
		"modify|LaunchTemplate/a|Tags| {empty: , b: 2} -> {c: 3, b: 2, empty: }": {},
		"modify|LaunchTemplate/a|Tags| {a: 1, b: 2} -> {a: 1}":                   {"Tags loses b: 2", ""},
		"modify|LaunchTemplate/a|Tags| {a: 1, token: hunter2} -> {a: 1}":         {"Tags loses (hidden)", ""},
		"create|LaunchTemplate/a.c|RootVolumeSize|20|RootVolumeEncryption|true;create|AutoscalingGroup/a.c;create|AutoscalingLifecycleHook/h|AutoscalingGroup|name:a.c id:a.c": {},
		"create|LaunchTemplate/a.c|RootVolumeSize|20|RootVolumeEncryption|false":                                                                                               {"would not be encrypted", "rootVolume.encryption"},
		"create|AutoscalingGroup/a.masters.c|MaxSize|1":                                                                                                                        {"not routine to create it", ""},
		"create|AutoscalingLifecycleHook/h|AutoscalingGroup|name:a.c id:a.c":                                                                                                   {"not routine to create it", ""},
		"create|SecurityGroupRule/ssh|CIDR|0.0.0.0/0":                                                                                                                          {"open a port to everyone", "CIDR"},
		"create|SecurityGroupRule/out|CIDR|0.0.0.0/0|Egress|true":                                                                                                              {"not routine to create it", ""},
		"modify|AutoscalingGroup/a|MaxSize| 3 -> 9":                                                                                                                            {"maxSize: 3 → 9", ""},
		"modify|AutoscalingGroup/a|MaxSize| 10 -> 9":                                                                                                                           {"no drain", "maxSize"},
		"modify|AutoscalingGroup/a|MaxInstanceLifetime| 0 -> 86400":                                                                                                            {"no drain", "maxInstanceLifetime"},
		"modify|AutoscalingGroup/a|MixedInstanceOverrides| [m5.large] -> [m6i.large, c5.large]":                                                                                {},
		"modify|AutoscalingGroup/a|MixedInstanceOverrides| [m5.large] -> <nil>|MixedOnDemandBase| 0 -> <nil>":                                                                  {"not routine to change mixedInstancesPolicy.instances", ""},
		"modify|AutoscalingGroup/a|LoadBalancers| [id:api, id:my] -> [id:api]":                                                                                                 {"it would detach my", "loadBalancers"},
		"modify|AutoscalingGroup/a|TargetGroups| [id:api] -> [id:api, id:my]":                                                                                                  {"not routine to change TargetGroups", ""},
		"modify|EventBridgeRule/r|EventPattern| {\"a\":1} -> <nil>":                                                                                                            {"not routine to change EventPattern", ""},
		"modify|TargetGroup/kops-controller-c|HealthCheckProtocol| TCP -> HTTPS":                                                                                               {},
		"modify|TargetGroup/tcp-c|HealthCheckProtocol| TCP -> HTTPS":                                                                                                           {"not routine to change HealthCheckProtocol", ""},
		"modify|LaunchTemplate/a": {"not routine to update it", ""},
	} {
		changes, address := dryRunOf(t, writer{release: model.Version{Major: 1, Minor: 37}}, entry), strings.Split(entry, "|")[1]
		require.NotEmpty(t, changes, entry)
		refused := strings.Join(changes.Refused(nil).Strings(), "")
		require.Equal(t, want.refusal == "", refused == "", "%s: %s", entry, refused)
		require.Contains(t, refused, want.refusal, entry)
		require.Equal(t, want.named == "", len(changes.Refused([]string{address})) == 0, entry)
		if want.named != "" {
			require.Contains(t, changes.Remedy(nil), model.ShellQuote(address+":"+want.named), entry)
			require.Empty(t, changes.Refused([]string{address + ":" + want.named}), entry)
		}
	}
}

func TestADifferenceThatNoUpdateRemovesIsNoChange(t *testing.T) {
	const first, second = `{"DeviceName":"/dev/xvdd","EbsVolumeSize":10,"EbsVolumeType":"gp2"%s}`, `{"DeviceName":"/dev/xvde","EbsVolumeSize":20}`
	older := writer{release: model.Version{Major: 1, Minor: 32}, onDemand: map[string]bool{"mixed": true}}
	// Those that are true are real changes for a later kops, or for a group that asks for a Spot price.
	for entry, dependsOnWriter := range map[string]bool{
		"AutoscalingGroup/a|CapacityRebalance| <nil> -> true|WarmPool| <nil> -> id:a":                                                                                          false,
		"AutoscalingGroup/a|MixedOnDemandBase| 0 -> <nil>|MixedSpotInstancePools| 2 -> <nil>|MixedOnDemandAllocationStrategy| prioritized -> <nil>":                            false,
		"AutoscalingGroup/a|MixedInstanceOverrides| [] -> <nil>":                                                                                                               false,
		"AutoscalingGroup/a|MixedSpotMaxPrice| 0.100000 -> 0.1":                                                                                                                false,
		"AutoscalingGroup/a|SuspendProcesses| [Launch, AZRebalance] -> [AZRebalance, Launch]":                                                                                  false,
		"AutoscalingGroup/a|Metrics| [GroupMinSize, WarmPoolMinSize] -> [GroupMinSize]":                                                                                        false,
		"AutoscalingGroup/a|TargetGroups| [id:api, id:my] -> [name:tcp id:api]":                                                                                                false,
		"AutoscalingGroup/a|MaxInstanceLifetime| 0 -> 86400":                                                                                                                   true,
		"AutoscalingGroup/a|MixedOnDemandAllocationStrategy| prioritized -> lowest-price":                                                                                      true,
		"LaunchTemplate/mixed|InstanceInterruptionBehavior| <nil> -> stop":                                                                                                     true,
		"LaunchTemplate/a|BlockDeviceMappings| [" + second + ", " + fmt.Sprintf(first, "") + "] -> [" + fmt.Sprintf(first, `,"EbsVolumeThroughput":200`) + ", " + second + "]": false,
		"IAMInstanceProfile/org|Tags| <nil> -> {kubernetes.io/cluster/c: shared}":                                                                                              false,
		"SQS/nth|URL| https://queue -> <nil>":                                                                                                                                  false,
		"SQS/nth|Tags| {a: 1} -> {a: 2, b: 3}":                                                                                                                                 false,
		"EventBridgeRule/r|Tags| {a: 1} -> {b: 3}|EventPattern| {\"a\":1} -> {\"a\":2}":                                                                                        false,
		"TargetGroup/tcp|Tags| {a: 1, b: 2} -> {a: 1}":                                                                                                                         false,
		"EBSVolume/a|Tags| {a: 1, aws:backup:source: x} -> {a: 1}":                                                                                                             false,
		"NetworkLoadBalancer/api|SecurityGroups| [id:sg-2, id:sg-1] -> [name:a id:sg-1, id:sg-2]":                                                                              false,
		`NetworkLoadBalancer/api|AccessLog| {"Enabled":false,"S3BucketName":"logs"} -> {"Enabled":false,"S3BucketName":null}`:                                                  false,
	} {
		require.Empty(t, dryRunOf(t, older, "modify|"+entry), entry)
		require.Equal(t, dependsOnWriter, len(dryRunOf(t, writer{release: model.Version{Major: 1, Minor: 37}}, "modify|"+entry)) > 0, entry)
	}
}

func TestAnApprovalOfADocumentIsOfThatDocument(t *testing.T) {
	for task, field := range map[string]string{"IAMRolePolicy/additional.masters.c": "PolicyDocument", "IAMRole/nodes.c": "RolePolicyDocument"} {
		sealsOf := func(lines ...string) []string {
			changes, err := parseDryRun("Will modify resources:\n  "+task+"\n  \t"+field+"\t+ "+strings.Join(lines, "\n  \t\t+ ")+"\nMust specify --yes to apply changes\n", writer{})
			require.NoError(t, err)
			return changes.Seals()
		}
		require.NotEqual(t, sealsOf(`"Action": "s3:GetObject",`, `"Resource": "assets/*"`), sealsOf(`"Action": "s3:GetObject",`, `"Resource": "*"`), task)
	}
}

func TestANewGroupIsRoutineUnlessItIsLessSecure(t *testing.T) {
	const plain = "IAMInstanceProfile\tname:nodes.c id:AIPA1\n  \tSecurityGroups\t[name:nodes.c id:sg-1]\n  \tHTTPPutResponseHopLimit\t1"
	for fields, hazard := range map[string]string{
		plain: "",
		strings.Replace(plain, "name:nodes.c id:AIPA1", "name:org-admin id:AIPA2", 1): ":iam.profile",
		strings.Replace(plain, "id:sg-1", "id:sg-1, name:sg-2 id:sg-2", 1):            ":securityGroups",
		strings.Replace(plain, "Limit\t1", "Limit\t5", 1):                             ":instanceMetadata.httpPutResponseHopLimit",
	} {
		changes, err := parseDryRun("Will create resources:\n  LaunchTemplate/batch.c\n  \t"+fields+"\nMust specify --yes to apply changes\n", writer{})
		require.NoError(t, err)
		if hazard == "" {
			require.Empty(t, changes.Refused(nil))
		} else {
			require.Contains(t, changes.Refused(nil).Remedy(nil), hazard)
		}
	}
}
