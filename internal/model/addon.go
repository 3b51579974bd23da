package model

import (
	"slices"
	"strings"
)

// AddonPod is the static pod that applies addons. It is unready while any fails, one of spec.addons included.
const AddonPod = "kops-channels"

// HasAddonPod reports whether a release of kops runs AddonPod. Before, protokube applied addons, and only logged a failure.
func HasAddonPod(kops Version) bool { return kops.Minor >= 36 }

// IsOfAddonPod reports whether the failure is that of an AddonPod, on any node.
func (f Failure) IsOfAddonPod() bool { return strings.HasPrefix(f.Name, "kube-system/"+AddonPod+"-") }

// IsAmong reports whether this very manifest is in a list.
func (a Addon) IsAmong(addons []Addon) bool {
	return slices.ContainsFunc(addons, func(b Addon) bool { return a.Name == b.Name && a.ID == b.ID && a.Hash == b.Hash })
}
