package checks

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// launch is what an instance of a group would be launched as.
type launch struct {
	model.GroupView
	config inspect.GroupConfig
	spec   v1alpha2.InstanceGroupSpec
	// types is empty if EC2 chooses them by their attributes.
	types, zones []string
}

// launches has each Auto Scaling group that has instances to replace.
func launches(facts Facts) (all []launch, err error) {
	groups, errGroups := facts.Groups()
	future, errFuture := facts.future(facts.lastHop())
	spec, errSpec := facts.Spec()
	if err := cmp.Or(errGroups, errFuture, errSpec); err != nil {
		return nil, err
	}
	for _, group := range model.Where(groups, func(g model.GroupView) bool { return g.Exists && !g.Karpenter && len(g.Instances) > 0 }) {
		l := launch{GroupView: group, config: future.Groups[group.Name], spec: spec.Groups[group.Name], zones: zonesOf(spec, group.Name)}
		switch mixed := ptr.Deref(l.spec.MixedInstancesPolicy, v1alpha2.MixedInstancesPolicySpec{}); {
		case mixed.InstanceRequirements != nil:
		case len(mixed.Instances) > 0:
			l.types = mixed.Instances
		case cmp.Or(l.config.InstanceType, l.spec.MachineType) != "":
			l.types = strings.Split(cmp.Or(l.config.InstanceType, l.spec.MachineType), ",")
		}
		all = append(all, l)
	}
	return all, nil
}

func zonesOf(spec inspect.Spec, group string) (zones []string) {
	for _, subnet := range spec.Cluster.Subnets {
		if slices.Contains(spec.Groups[group].Subnets, subnet.Name) && !slices.Contains(zones, subnet.Zone) {
			zones = append(zones, subnet.Zone)
		}
	}
	return zones
}

// instanceLaunch matters most for the control plane, where a node is gone before its replacement is launched.
func instanceLaunch(facts Facts) (Finding, error) {
	const maxUserDataBytes = 16 << 10
	all, err := launches(facts)
	if err != nil {
		return Finding{}, err
	}
	var wrong problems
	for _, l := range all {
		if size := len(l.config.UserData); size > maxUserDataBytes {
			wrong.add(Fail, "Shorten its additionalUserData, or if it is nearly small enough, run `"+facts.kopsEdit(l.Name, set("spec.compressUserData", "true"))+"`.",
				"the user data of the group %s would have %d bytes, and EC2's limit is %d", l.Name, size, maxUserDataBytes)
		}
		checkOfferings(&wrong, facts, l)
		keys := []string{ptr.Deref(l.spec.RootVolumeEncryptionKey, "")}
		if !ptr.Deref(l.spec.RootVolumeEncryption, true) {
			keys = nil
		}
		for _, volume := range model.Where(l.spec.Volumes, func(v v1alpha2.VolumeSpec) bool { return ptr.Deref(v.Encrypted, true) }) {
			keys = append(keys, ptr.Deref(volume.Key, ""))
		}
		for _, name := range keys {
			checkKey(&wrong, facts, name, "the volumes of the group "+l.Name)
		}
	}
	return wrong.or("nothing was found that would stop the new instances from launching"), nil
}

func checkOfferings(wrong *problems, facts Facts, l launch) {
	lacking := slices.Clone(l.zones)
	for _, instanceType := range l.types {
		offered, err := facts.OfferedZones(instanceType)
		if err != nil {
			wrong.addUnknown(err)
			return
		}
		lacking = slices.DeleteFunc(lacking, func(zone string) bool { return slices.Contains(offered, zone) })
	}
	if len(l.types) == 0 || len(lacking) == 0 {
		return
	}
	result, fix := Warn, "Choose a type that all of its zones offer, with `"+facts.kopsEdit(l.Name)+"`."
	if len(lacking) == len(l.zones) {
		result = Fail
	}
	if now := l.Template.InstanceType; l.spec.MixedInstancesPolicy == nil && now != "" && now != l.types[0] {
		fix = "Choose a type that all of its zones offer, or go back with `" + facts.kopsEdit(l.Name, set("spec.machineType", now)) + "`."
	}
	wrong.add(result, fix, "the group %s would launch %s, which EC2 does not offer in %s", l.Name, strings.Join(l.types, " or "), strings.Join(lacking, ", "))
}

func checkKey(wrong *problems, facts Facts, name, of string) {
	key, err := facts.Key(name)
	enable := facts.aws("kms enable-key", "--key-id", model.ShellQuote(key.ID))
	fix := map[string]string{
		"Disabled":        run(enable),
		"PendingDeletion": "Run `" + facts.aws("kms cancel-key-deletion", "--key-id", model.ShellQuote(key.ID)) + "` and `" + enable + "`.",
	}[key.State]
	if err != nil {
		wrong.addUnknown(err)
	} else if key.State != inspect.KeyEnabled {
		wrong.add(Fail, cmp.Or(fix, "Make that key usable, or name another."), "%s cannot be attached to a new instance: the KMS key %s is %s", of, key.ID, key.State)
	}
}

// etcdVolumes makes sure that kops and etcd-manager mean the same volume. kops goes by its name, and makes another if it
// finds none. etcd-manager goes by other tags, and mounts whichever it gets.
func etcdVolumes(facts Facts) (Finding, error) {
	volumes, errVolumes := facts.EtcdVolumes()
	published, errPublished := facts.Published()
	if err := cmp.Or(errVolumes, errPublished); err != nil {
		return Finding{}, err
	}
	var wrong problems
	for _, etcd := range published.Completed.EtcdClusters {
		for _, member := range etcd.Members {
			name := member.Name + ".etcd-" + etcd.Name + "." + facts.Cluster.Name
			own := model.Where(volumes, func(v inspect.EtcdVolume) bool { return v.Cluster == etcd.Name && v.Member == member.Name })
			var ids []string
			for _, volume := range own {
				ids = append(ids, volume.ID+map[bool]string{true: " (attached)"}[volume.Attached])
			}
			switch who := "the member " + member.Name + " of etcd " + etcd.Name; {
			case len(own) == 0:
				wrong.add(Fail, "Restore the tags that kops put on its volume.", "no volume is tagged for %s, so its new node would find no data", who)
			case len(own) > 1:
				wrong.add(Fail, "Remove the tag k8s.io/etcd/"+etcd.Name+" from the one that is not in use.",
					"%s has the volumes %s, and its new node could mount either", who, strings.Join(ids, ", "))
			case own[0].Name != name:
				wrong.add(Fail, run(facts.aws("ec2 create-tags", "--resources", model.ShellQuote(own[0].ID), "--tags", model.ShellQuote("Key=Name,Value="+name))),
					"the volume %s of %s is not named %s, so kops would not find it and would create another", own[0].ID, who, name)
			case own[0].Key != "":
				checkKey(&wrong, facts, own[0].Key, "the volume of "+who)
			}
		}
	}
	return wrong.or("each etcd member has one volume, which kops knows"), nil
}
