package kopsclient

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/verdict"
)

// A dry run lists differences that no update would remove: kops does not read some fields back, never writes others to a
// resource that exists, and prints what AWS has filled in. None of those is a change.
//
// Source: Find and RenderAWS of each task in upup/pkg/fi/cloudup/awstasks, in kops 1.32.0, 1.35.0, 1.36.2 and 1.37.0.

// writer is what decides which of them an update acts on.
type writer struct {
	release model.Version
	// onDemand has the launch templates, by name, that ask for no Spot price. kops writes their other Spot options nowhere.
	onDemand map[string]bool
}

// The fields that have no effect, by type of task.
var (
	// neverWritten also has those that kops never reads back, and so writes again at each update. A real change to a warm
	// pool is a task of its own.
	neverWritten = map[string][]string{
		"AutoscalingGroup":    {"CapacityRebalance", "WarmPool"},
		"SQS":                 {"Tags", "Policy", "MessageRetentionPeriod"},
		"EventBridgeRule":     {"Tags"},
		"DHCPOptions":         {"DomainName", "DomainNameServers"},
		"DNSZone":             {"Private", "DNSName"},
		"NetworkLoadBalancer": {"Scheme", "Type"},
		"SecurityGroup":       {"Description"},
		"TargetGroup":         {"Port", "Protocol", "Interval"},
	}
	// neverCleared stay as they are where the spec has no value. AWS has defaults for most.
	neverCleared = map[string][]string{
		"AutoscalingGroup": {
			"MixedOnDemandAllocationStrategy", "MixedOnDemandBase", "MixedOnDemandAboveBase", "MixedSpotAllocationStrategy",
			"MixedSpotInstancePools", "MixedSpotMaxPrice",
		},
		"EBSVolume":           {"VolumeIops", "VolumeThroughput", "KmsKeyId"},
		"NatGateway":          {"ElasticIP"},
		"NetworkLoadBalancer": {"AccessLog"},
		"Subnet":              {"IPv6CIDR", "CIDR"},
		"TargetGroup":         {"HealthCheckPath", "HealthCheckProtocol"},
		"VPC":                 {"IPv6CIDR", "CIDR"},
	}
	// assigned are AWS's to choose, in any task. kops prints them whenever something else of the task differs.
	assigned = []string{"ID", "ARN", "URL", "ZoneID", "HostedZoneId", "DNSName", "PublicIP"}
	// onlyAddedTo keep the items that the spec lacks. A target group that was attached by hand is among the deferred deletions.
	onlyAddedTo = map[string][]string{
		"AutoscalingGroup": {"Metrics", "TargetGroups"},
		"TargetGroup":      {"Tags"},
	}
)

// ignores takes from an update the fields that it would leave as they are, and reports whether that leaves none.
func (w writer) ignores(e *entry) bool {
	if e.Action != "update" || len(e.Fields) == 0 {
		return false
	}
	e.findOldRootVolume()
	maps.DeleteFunc(e.fields, func(path string, field verdict.Field) bool { return w.hasNoEffect(e, path, field) })
	e.Fields = model.Where(e.Fields, func(name string) bool {
		return slices.ContainsFunc(slices.Collect(maps.Keys(e.fields)), func(path string) bool { return topOf(path) == name })
	})
	return len(e.Fields) == 0
}

func topOf(path string) string { return path[:strings.IndexAny(path+".", ".[")] }

func (w writer) hasNoEffect(e *entry, path string, field verdict.Field) bool {
	taskType, name := e.task()
	isIn := func(table map[string][]string) bool { return slices.Contains(table[taskType], topOf(path)) }
	// Nobody can remove one of AWS's own tags.
	if path == "Tags" {
		field.Before = model.Where(field.Before, func(tag string) bool { return !strings.HasPrefix(tag, "aws:") })
	}
	switch {
	case isIn(neverWritten), slices.Contains(assigned, path) && len(field.After) == 0:
		return true
	// Only their order differs, which does not count except as the priority of instance types.
	case !field.Changes():
		return path != "MixedInstanceOverrides" || len(field.After) == 0
	case isIn(neverCleared):
		if len(field.After) == 0 {
			return true
		}
	case isIn(onlyAddedTo):
		return !field.Opaque && len(field.Gained()) == 0
	}
	switch taskType + "." + path {
	// kops deletes a rule that has no pattern, and does not change any other.
	case "EventBridgeRule.EventPattern":
		return len(field.After) > 0
	// kops writes nothing to a profile that is the user's.
	case "IAMInstanceProfile.Tags":
		return slices.ContainsFunc(field.After, func(tag string) bool { return strings.HasSuffix(tag, ": shared") })
	case "AutoscalingGroup.MixedOnDemandAllocationStrategy":
		return w.release.Minor < 36
	// Up to 1.36, kops clears it whenever it updates the group for another reason, and sets it again the next time.
	case "AutoscalingGroup.MaxInstanceLifetime":
		return w.release.Minor < 37 && slices.Equal(field.Before, []string{"0"})
	case "LaunchTemplate.InstanceInterruptionBehavior", "LaunchTemplate.SpotDurationInMinutes":
		return w.onDemand[name]
	case "LaunchTemplate.SpotPrice", "AutoscalingGroup.MixedSpotMaxPrice":
		return isSamePrice(field)
	}
	return e.isUnusedOfDisk(path)
}

func isSamePrice(field verdict.Field) bool {
	before, errBefore := strconv.ParseFloat(strings.Join(field.Before, ""), 64)
	after, errAfter := strconv.ParseFloat(strings.Join(field.After, ""), 64)
	return cmp.Or(errBefore, errAfter) == nil && before == after
}

// isUnusedOfDisk holds for a setting that kops leaves out of a volume of that kind.
func (e *entry) isUnusedOfDisk(path string) bool {
	disk, setting, _ := strings.Cut(path, "].")
	has := func(other, value string) bool { return slices.Contains(e.disks[disk+"]."+other].After, value) }
	switch setting {
	case "EbsVolumeThroughput":
		return !has("EbsVolumeType", "gp3")
	case "EbsKmsKey":
		return !has("EbsEncrypted", "true") && len(e.fields[path].Before) == 0
	}
	return false
}

// findOldRootVolume is for an image with another root device. kops then takes the old root volume for an additional one that
// goes, and the new one for one that was not there.
func (e *entry) findOldRootVolume() {
	e.disks = maps.Clone(e.fields)
	if size, changes := e.fields["RootVolumeSize"]; !changes || len(size.Before) > 0 {
		return
	}
	for _, path := range slices.Sorted(maps.Keys(e.fields)) {
		disk, isName := strings.CutSuffix(path, ".DeviceName")
		if !isName || len(e.fields[path].After) > 0 {
			continue
		}
		for root, setting := range map[string]string{
			"RootVolumeSize": "EbsVolumeSize", "RootVolumeType": "EbsVolumeType", "RootVolumeIops": "EbsVolumeIops",
			"RootVolumeThroughput": "EbsVolumeThroughput", "RootVolumeEncryption": "EbsEncrypted", "RootVolumeKmsKey": "EbsKmsKey",
		} {
			e.fields[root] = verdict.Field{Before: e.fields[disk+"."+setting].Before, After: e.fields[root].After}
		}
		maps.DeleteFunc(e.fields, func(path string, _ verdict.Field) bool { return strings.HasPrefix(path, disk+".") })
		return
	}
}
