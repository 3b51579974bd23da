package verdict

import (
	"maps"
	"slices"
	"strings"
)

// lossOfSecurity returns the zero hazard for a field that makes nothing less secure.
func (r Resource) lossOfSecurity(path string) hazard {
	field := r.Fields[path]
	if !field.Changes() {
		return hazard{}
	}
	reason := ""
	switch {
	case r.is(launchTemplates...):
		reason = r.ofMachines(path, field)
	case r.is(rolePolicies...):
		reason = r.ofPolicy(path, field)
	case r.is("IAMRole", "aws_iam_role") && r.Action == "update":
		if isUnder(path, "RolePolicyDocument", "assume_role_policy", "PermissionsBoundary", "permissions_boundary") {
			reason = "it would change who may use a role, or the bounds of what that may do"
		}
	case r.is("SecurityGroupRule", "aws_security_group_rule") && !r.isEgress():
		if slices.Contains(field.Gained(), "0.0.0.0/0") || slices.Contains(field.Gained(), "::/0") {
			reason = "it would open a port to everyone"
		}
	}
	if reason == "" {
		return hazard{}
	}
	return hazard{field: path, reason: reason}
}

func (r Resource) isEgress() bool {
	return slices.Contains(r.Fields["Egress"].After, "true") || slices.Contains(r.Fields["type"].After, "egress")
}

func (r Resource) ofMachines(path string, field Field) string {
	switch {
	case path == "instanceMetadata.httpTokens" && slices.Contains(field.After, "optional"):
		return "its instances would serve their credentials without a token"
	case r.Action != "update":
		return ofNewMachines(path, field)
	case isUnder(path, "rootVolume.encryptionKey", "volumes.key") && len(field.Lost()) > 0:
		return "a disk would no longer be encrypted with its key"
	case path == "instanceMetadata.httpPutResponseHopLimit" && field.grows():
		return "pods could reach their node's credentials"
	case path == "associatePublicIP" && slices.Contains(field.After, "true"):
		return "its instances would get public addresses"
	case isUnder(path, "securityGroups", "iam.profile", "sshKeyName") && (field.Opaque || len(field.Gained()) > 0):
		return "it would change who can reach its instances, or what those may do"
	}
	return ""
}

// ofNewMachines compares a new group with what kops gives its workers by default.
func ofNewMachines(path string, field Field) string {
	switch {
	case path == "instanceMetadata.httpPutResponseHopLimit" && number(field.After) > 1:
		return "pods could reach their node's credentials"
	case path == "iam.profile" && len(field.After) > 0 && !strings.HasPrefix(field.After[0], "nodes."):
		return "its instances would have another role than the workers'"
	case path == "securityGroups" && len(field.After) > 1:
		return "its instances would have more security groups than the workers'"
	}
	return ""
}

// ofPolicy passes over the policies that kops writes itself.
func (r Resource) ofPolicy(path string, field Field) string {
	switch {
	case path == "ExternalPolicies" && len(field.Gained()) > 0:
		return "a role would get another policy"
	// An action that is there already may be given for more resources.
	case isUnder(path, PolicyFields...) && strings.HasPrefix(r.Name, "additional."):
		return "a role may be allowed more than today"
	}
	return ""
}

// unencrypted goes by the disks' sizes, since terraform leaves out a switch that is off.
func (r Resource) unencrypted() (hazards []hazard) {
	if !r.is(launchTemplates...) {
		return nil
	}
	for _, path := range slices.Sorted(maps.Keys(r.Fields)) {
		disk, _, _ := strings.Cut(path, ".")
		name := disk + ".encrypted"
		if disk == "rootVolume" {
			name = "rootVolume.encryption"
		}
		size, encrypted := r.Fields[disk+".size"], r.Fields[name]
		isNew, isRemoved := len(size.Before) == 0 && len(size.After) > 0, len(size.After) == 0 && len(size.Before) > 0
		switch {
		case !isUnder(path, "rootVolume", "volumes"), isRemoved:
		case slices.Contains(encrypted.After, "true"):
		case isNew, slices.Contains(encrypted.Before, "true"):
			hazards = append(hazards, hazard{field: name, reason: "a disk would not be encrypted"})
		}
	}
	return slices.Compact(hazards)
}
