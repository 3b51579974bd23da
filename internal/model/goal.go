package model

import (
	"bytes"
	"slices"
	"time"
)

// Goal is what a run wants of a group. The zero value is that all its instances run what the spec gives at the hop's version.
type Goal struct {
	// LeftOut keeps its instances, and Held what it launches.
	LeftOut, Held bool
	// LaunchedAfter, if set, has instances replaced for their age.
	LaunchedAfter time.Time
	// Restore, if set, is published in place of what the spec gives.
	Restore *Boot
	// BootedEtcd has the digest of the EtcdManifests that each instance has booted, by its ID, where a run has seen that.
	BootedEtcd map[string]string
	// LastEtcd is the digest of those that were published then.
	LastEtcd string
}

// Boot is what a group launched at one time. Its JSON form is kept beside the journal.
type Boot struct {
	SavedAt  time.Time `json:"savedAt"`
	Version  Version   `json:"version"`
	Config   []byte    `json:"nodeupconfig"`
	UserData []byte    `json:"userData"`
	// Image and Revision are empty for a group with no launch template.
	Image    string `json:"image,omitempty"`
	Revision string `json:"revision,omitempty"`
	// Digest is that template version's. Without it, only the user data and the image can be put back.
	Digest string `json:"digest,omitempty"`
	// Overrides are the instance types of a mixed group.
	Overrides []string `json:"overrides,omitempty"`
	// EtcdDigest is that of the EtcdManifests that its machine ran.
	EtcdDigest string `json:"etcdDigest,omitempty"`
	// NodeTags are those of that template version. They are nil if it is not known.
	NodeTags NodeTags `json:"-"`
	// Addon carried the user data of Karpenter's groups, if kops generates their classes.
	Addon *PublishedAddon `json:"addon,omitempty"`
}

// PublishedAddon is an addon with its manifest.
type PublishedAddon struct {
	Addon
	Manifest []byte
}

// Boot is what the group launches now.
func (g GroupView) Boot() Boot {
	boot := Boot{Version: g.Config.Version, Config: g.Config.Raw, UserData: g.Template.UserData, Image: g.Template.Image, Revision: g.Template.Revision}
	if boot.EtcdDigest = g.Config.Etcd.Digest(); len(g.Instances) > 0 {
		boot.EtcdDigest = g.EtcdOf(g.Instances[0])
	}
	if !g.Karpenter {
		boot.Digest, boot.Overrides = g.Template.Digest, g.Overrides
	}
	return boot
}

// Launched reports whether an instance booted just so. Where its template is not known, it goes by its age.
func (b Boot) Launched(instance Instance) bool {
	if b.Digest == "" || instance.Digest == "" {
		return instance.LaunchedAt.Before(b.SavedAt)
	}
	return instance.Digest == b.Digest
}

// Launches reports whether a new instance would boot just so.
func (g GroupView) Launches(boot Boot) bool {
	return bytes.Equal(g.Config.Raw, boot.Config) && g.HasTemplateOf(boot) && g.HasTypesOf(boot)
}

// AdmitsType reports whether a mixed group's instance types include an instance's. It holds where AWS chooses them by their attributes.
func AdmitsType(overrides []string, instance Instance) bool {
	return len(overrides) == 0 || instance.Type == "" || slices.Contains(overrides, "") || slices.Contains(overrides, instance.Type)
}

// HasTypesOf is Launches for a mixed group's instance types. It holds for any other group, and for one that was not mixed then.
func (g GroupView) HasTypesOf(boot Boot) bool {
	if len(g.Overrides) == 0 || len(boot.Overrides) == 0 {
		return true
	}
	return slices.Equal(g.Overrides, boot.Overrides)
}

// HasTemplateOf is Launches for the launch template alone.
func (g GroupView) HasTemplateOf(boot Boot) bool {
	if boot.Digest != "" {
		return g.Template.Digest == boot.Digest
	}
	return bytes.Equal(g.Template.UserData, boot.UserData) && g.Template.Image == boot.Image
}

// IsHalfDone reports whether the group's update, or its roll, has stopped where it must not be left.
func (g GroupView) IsHalfDone() bool {
	return g.Config.Raw != nil && !g.Bootable() || slices.ContainsFunc(g.Instances, func(i Instance) bool { return i.State == Detached })
}

// VersionIn is the kubelet that the group's new nodes are to run in a hop to version.
func (g Goal) VersionIn(version Version) Version {
	if g.Restore != nil {
		return g.Restore.Version
	}
	return version
}

// Restored returns the groups whose goal is an earlier configuration.
func (c Cluster) Restored() []Group {
	return Where(c.Groups, func(g Group) bool { return g.Goal.Restore != nil })
}

// KarpenterGoal is that of all Karpenter's groups, which are never chosen apart.
func (c Cluster) KarpenterGoal() (goal Goal) {
	for _, group := range c.KarpenterGroups() {
		goal = group.Goal
	}
	return goal
}

// Holding returns the cluster with some groups left as they are.
func (c Cluster) Holding(side func(Group) bool) Cluster {
	c.Groups = slices.Clone(c.Groups)
	for i, group := range c.Groups {
		if side(group) {
			c.Groups[i].Goal = Goal{LeftOut: true, Held: true}
		}
	}
	return c
}
