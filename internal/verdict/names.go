package verdict

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// The types that make up an instance group, in kops's spelling and then terraform's.
var (
	launchTemplates = []string{"LaunchTemplate", "aws_launch_template"}
	scalingGroups   = []string{"AutoscalingGroup", "aws_autoscaling_group"}
	rolePolicies    = []string{"IAMRolePolicy", "aws_iam_role_policy"}
)

// RootDevice stands for the device of the root volume, which depends on the image.
const RootDevice = "[root]"

var device = regexp.MustCompile(`\[[^\]]*\]`)

// specNames gives the fields of an instance group the names that they have in its spec, so that they read, and are approved,
// alike in every mode. Each has kops's spelling, and then terraform's.
var specNames = map[string][2]string{
	"image":                                    {"ImageID", "image_id"},
	"machineType":                              {"InstanceType", "instance_type"},
	"rootVolume.size":                          {"RootVolumeSize", "block_device_mappings[root].ebs.volume_size"},
	"rootVolume.type":                          {"RootVolumeType", "block_device_mappings[root].ebs.volume_type"},
	"rootVolume.iops":                          {"RootVolumeIops", "block_device_mappings[root].ebs.iops"},
	"rootVolume.throughput":                    {"RootVolumeThroughput", "block_device_mappings[root].ebs.throughput"},
	"rootVolume.encryption":                    {"RootVolumeEncryption", "block_device_mappings[root].ebs.encrypted"},
	"rootVolume.encryptionKey":                 {"RootVolumeKmsKey", "block_device_mappings[root].ebs.kms_key_id"},
	"rootVolume.device":                        {"", "block_device_mappings[root].device_name"},
	"volumes[].size":                           {"BlockDeviceMappings[].EbsVolumeSize", "block_device_mappings[].ebs.volume_size"},
	"volumes[].encrypted":                      {"BlockDeviceMappings[].EbsEncrypted", "block_device_mappings[].ebs.encrypted"},
	"volumes[].key":                            {"BlockDeviceMappings[].EbsKmsKey", "block_device_mappings[].ebs.kms_key_id"},
	"instanceMetadata.httpTokens":              {"HTTPTokens", "metadata_options.http_tokens"},
	"instanceMetadata.httpPutResponseHopLimit": {"HTTPPutResponseHopLimit", "metadata_options.http_put_response_hop_limit"},
	"associatePublicIP":                        {"AssociatePublicIP", "network_interfaces.associate_public_ip_address"},
	"securityGroups":                           {"SecurityGroups", "network_interfaces.security_groups"},
	"iam.profile":                              {"IAMInstanceProfile", "iam_instance_profile.name"},
	"sshKeyName":                               {"SSHKey", "key_name"},
	"minSize":                                  {"MinSize", "min_size"},
	"maxSize":                                  {"MaxSize", "max_size"},
	"suspendProcesses":                         {"SuspendProcesses", "suspended_processes"},
	"maxInstanceLifetime":                      {"MaxInstanceLifetime", "max_instance_lifetime"},
	"loadBalancers":                            {"LoadBalancers", "load_balancers"},
	"mixedInstancesPolicy.instances":           {"MixedInstanceOverrides", "mixed_instances_policy.launch_template.override.instance_type"},
}

func specName(path string) (name string, isKnown bool) {
	disk := device.FindString(path)
	if disk != RootDevice {
		path = device.ReplaceAllString(path, "[]")
	}
	for name, spellings := range specNames {
		if slices.Contains(spellings[:], path) {
			return strings.Replace(name, "[]", disk, 1), true
		}
	}
	return "", false
}

// IsSpecName holds for a field that the user sets in a group's spec.
func IsSpecName(name string) bool {
	_, isKnown := specNames[device.ReplaceAllString(name, "[]")]
	return isKnown
}

func (r Resource) fieldsInSpecTerms() map[string]Field {
	if !r.is(launchTemplates...) && !r.is(scalingGroups...) {
		return r.Fields
	}
	fields := map[string]Field{}
	for path, field := range r.Fields {
		name, _ := specName(path)
		fields[cmp.Or(name, path)] = field
	}
	return fields
}
