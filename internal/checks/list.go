package checks

import "github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"

// all is in the order of the report. A check that names a cause comes before one that would only show its effect,
// because a blocked run repeats the first fix. docs/checks.md describes each.
var all = []check{
	{id: "cloud-provider", essential: true, unwaivable: true, judge: cloudProvider},
	{id: "version-path", essential: true, unwaivable: true, judge: versionPath},
	{id: "kops-version", essential: true, unwaivable: true, judge: kopsVersion},
	{id: "api-access", essential: true, unwaivable: true, judge: apiAccess},
	{id: ClusterValidates, essential: true, awaited: true, judge: clusterValidates},
	{id: "karpenter", essential: true, unwaivable: true, judge: karpenterUpgradable},
	{id: eviction.KarpenterCheck, judge: karpenterEviction},
	{id: "karpenter-drift", judge: karpenterDrift},
	{id: "mode", essential: true, judge: modeMatches},

	{id: "kops-settings", judge: kopsSettings},
	{id: "instance-lifetime", judge: instanceLifetime},
	{id: "networking", judge: networking},
	{id: "machine-images", judge: machineImages},
	{id: "render", essential: true, judgeHop: renders},
	{id: "groups-roll", judge: groupsRoll},
	{id: "pending-changes", judge: pendingChanges},
	{id: AddonsApplied, awaited: true, judge: addonsApplied},

	{id: "service-range", essential: true, judgeHop: serviceRange},
	{id: "dns-address", judgeHop: dnsAddress},
	{id: "pod-range", judgeHop: podRange},
	{id: "trust-settings", judge: trustSettings},

	{id: "file-assets", judge: fileAssets},
	{id: "kubernetes-patch", essential: true, judgeHop: kubernetesPatch},
	{id: "admission-plugins", judgeHop: admissionPlugins},
	{id: "feature-gates", judgeHop: featureGates},
	{id: "component-flags", judgeHop: componentFlags},
	{id: "removed-names", judgeHop: namesRemoved},
	{id: "pinned-versions", judgeHop: pinnedVersions},
	{id: "node-os", judgeHop: nodeOS},
	{id: "container-runtime", judgeHop: containerRuntime},
	{id: "addon-images", judgeHop: addonImages},
	{id: "addons-accepted", judgeHop: addonsAccepted},
	{id: "karpenter-version", judgeHop: karpenterVersion},
	{id: "autoscaler-version", judge: autoscalerVersion},
	{id: "autoscalers-running", judge: autoscalersRunning},
	{id: AutoscalerManagers, judge: autoscalerManagers},
	{id: "removed-apis", judgeHop: removedAPIs},
	{id: "tested-versions", judge: testedVersions},
	{id: ObjectsAccepted, essential: true, judge: objectsAccepted},

	{id: "disruption-budgets", judge: disruptionBudgets},
	{id: "stuck-pods", judge: stuckPods},
	{id: "grace-periods", judge: gracePeriods},
	{id: "webhooks", judge: webhooks},
	{id: "pods-accepted", judge: podsAccepted},
	{id: "held-rollouts", judge: heldRollouts},
	{id: "pod-placement", judge: podPlacement},
	{id: "workload-downtime", judge: workloadDowntime},
	{id: "running-jobs", judge: runningJobs},
	{id: "bare-pods", judge: barePods},
	{id: "local-data", judge: localData},
	{id: "gates", awaited: true, judge: gates},

	{id: "etcd-members", essential: true, awaited: true, judge: etcdMembers},
	{id: "etcd-volumes", judge: etcdVolumes},
	{id: "etcd-version", judgeHop: etcdVersion},
	{id: "etcd-backup", judge: etcdBackup},
	{id: "single-control-plane", judge: singleControlPlane},
	{id: "spot-control-plane", judge: spotControlPlane},

	{id: "aws-credentials", judge: awsCredentials},
	{id: "aws-permissions", judge: awsPermissions},
	{id: "groups-match", judge: groupsMatch},
	{id: "config-hashes", awaited: true, judge: configHashes},
	{id: "suspended-processes", judge: suspendedProcesses},
	{id: "termination-protection", judge: terminationProtection},
	{id: "launch-failures", judge: launchFailures},
	{id: "instance-launch", judge: instanceLaunch},
	{id: "vcpu-quota", judge: vcpuQuota},
	{id: "subnet-room", judge: subnetRoom},
	{id: "iam-permissions", judgeHop: iamPermissions},
	{id: "old-configuration", essential: true, judge: oldConfiguration},

	{id: "mirror-files", judgeHop: mirrorFiles},
	{id: "mirror-images", judgeHop: mirrorImages},

	{id: "planned-changes", essential: true, judgeHop: plannedChanges},
}

// ofRollback leaves out what concerns a new version, and the cluster's health, which is the reason for many a rollback.
var ofRollback = []string{
	"cloud-provider", "version-path", "api-access", "karpenter", "karpenter-eviction", "mode", "groups-roll", AutoscalerManagers,
	"disruption-budgets", "stuck-pods", "grace-periods", "webhooks", "workload-downtime", "running-jobs", "bare-pods", "local-data", "gates",
	"aws-credentials", "aws-permissions", "suspended-processes", "subnet-room", "old-configuration", "planned-changes",
}
