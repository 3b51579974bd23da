package model

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/bounded"
)

// ScalingGroup is an Auto Scaling group as AWS reports it.
type ScalingGroup struct {
	Desired, MaxSize int
	Template         Template
	// Pinned is set when the group names a template version, as terraform does, and not $Latest.
	Pinned bool
	// Overrides are the instance types of a mixed group, which its template does not have.
	Overrides []string
	// Instances has the members, the warm pool and what kops detached, but nothing that is shutting down.
	Instances []Instance
	// Terminating has the IDs of instances that the group is ending, and that a lifecycle hook may keep running.
	Terminating []string
	// Untagged has those that have left the group and lack kops's tag: somebody else has taken them out, or EC2 has yet to
	// show it. One that the journal knows to be ours is in Instances too.
	Untagged      []Instance
	LoadBalancers LoadBalancers
	Subnets       []string
	// Suspended names the Auto Scaling processes that are.
	Suspended []string
}

// Members returns the instances that count towards the desired capacity.
func (g ScalingGroup) Members() []Instance { return Where(g.Instances, Instance.IsMember) }

// HasMember reports whether an instance is one of them.
func (g ScalingGroup) HasMember(id string) bool {
	return slices.ContainsFunc(g.Members(), func(member Instance) bool { return member.ID == id })
}

// LacksTag reports whether an instance is among the Untagged.
func (g ScalingGroup) LacksTag(id string) bool {
	return slices.ContainsFunc(g.Untagged, func(instance Instance) bool { return instance.ID == id })
}

// IsShort reports whether the group has yet to launch instances that it wants.
func (g ScalingGroup) IsShort() bool { return len(g.Members()) < g.Desired }

// NodeTags are the tags from which kops-controller labels a Node, and cluster-autoscaler foresees its labels and taints.
type NodeTags map[string]string

// IsNodeTag goes by a tag's key.
func IsNodeTag(key string) bool {
	const prefix = "k8s.io/cluster-autoscaler/node-template/"
	return strings.Contains(key, prefix+"label/") || strings.Contains(key, prefix+"taint/")
}

// With adds a tag, if it is one of them.
func (tags NodeTags) With(key, value string) NodeTags {
	if !IsNodeTag(key) {
		return tags
	}
	if tags == nil {
		tags = NodeTags{}
	}
	tags[key] = value
	return tags
}

// LaunchAttempt is a scaling activity that launched an instance, or failed to.
type LaunchAttempt struct {
	At      time.Time
	Failed  bool
	Message string
}

// Template is one version of a launch template.
type Template struct {
	// Revision is the template's ID and version number.
	Revision string
	// Digest is the same for all versions that have the same content.
	Digest       string
	NodeTags     NodeTags
	Created      time.Time
	Image        string
	InstanceType string
	// RootVolumeSize is in GiB.
	RootVolumeSize int
	UserData       []byte
	// ConfigHash is the hash of the only nodeupconfig that this user data accepts.
	ConfigHash string
}

// IsNewer reports whether revision is a later version of the same launch template than other. Any is newer than none.
func IsNewer(revision, other string) bool {
	id, number := splitRevision(revision)
	otherID, otherNumber := splitRevision(other)
	return number > otherNumber && (id == otherID || other == "")
}

// VersionOf is the number in a template's Revision.
func VersionOf(revision string) string {
	_, version, _ := strings.Cut(revision, ":")
	return version
}

// IsSameTemplate reports whether two revisions are versions of one launch template.
func IsSameTemplate(revision, other string) bool {
	id, _ := splitRevision(revision)
	otherID, _ := splitRevision(other)
	return id == otherID
}

func splitRevision(revision string) (id string, number int) {
	id, version, _ := strings.Cut(revision, ":")
	number, _ = strconv.Atoi(version)
	return id, number
}

// Instance is an EC2 instance of an instance group.
type Instance struct {
	ID, Zone string
	// Type is its instance type.
	Type  string
	State InstanceState
	// Revision, Digest and ConfigHash are those of the template that launched it; empty if that is not known.
	Revision, Digest string
	ConfigHash       string
	LaunchedAt       time.Time
}

// InstanceState is an instance's lifecycle state in its Auto Scaling group.
type InstanceState int

// The states that matter to a roll.
const (
	InService InstanceState = iota
	// Pending lasts until the group's launch hooks have let the instance through.
	Pending
	Standby
	// Warmed is any state in the warm pool.
	Warmed
	// Detached includes Detaching.
	Detached
)

// IsMember reports whether the instance counts towards its group's desired capacity.
func (i Instance) IsMember() bool { return i.State == InService || i.State == Pending }

// NodeConfig is a group's nodeupconfig.yaml as published in S3.
type NodeConfig struct {
	Raw     []byte
	Version Version
	// KubeProxy is zero if kube-proxy is off, or its image has no version.
	KubeProxy Version
	Registration
	// Etcd is published beside it, and was last written at EtcdWritten.
	Etcd        EtcdManifests
	EtcdWritten time.Time
}

// Registration is what a group's Nodes register with.
type Registration struct {
	Labels labels.Set
	Taints []corev1.Taint
}

// Hash is the value that nodeup compares with the one in its user data.
func (c NodeConfig) Hash() string {
	sum := sha256.Sum256(c.Raw)
	return base64.StdEncoding.EncodeToString(sum[:])
}

// NewTemplate finds the nodeupconfig hash in a template's user data.
func NewTemplate(revision string, userData []byte) Template {
	return Template{Revision: revision, UserData: userData, ConfigHash: bootSetting(userData, hashLine)}
}

var (
	hashLine  = regexp.MustCompile(`(?m)^NodeupConfigHash: "?([A-Za-z0-9+/=]+)`)
	groupLine = regexp.MustCompile(`(?m)^InstanceGroupName: "?([A-Za-z0-9._-]+)`)
	// With compressUserData, kops packs the settings that hold the hash into one line.
	packedSettings = regexp.MustCompile(`echo "([A-Za-z0-9+/=]+)" \| base64 -d \| gzip -d > conf/kube_env\.yaml`)
)

const maxUnpackedSettings = 1 << 20

func bootSetting(userData []byte, line *regexp.Regexp) string {
	if packed := packedSettings.FindSubmatch(userData); packed != nil {
		reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(packed[1])))
		if err != nil {
			return ""
		}
		if userData, err = bounded.Read(reader, maxUnpackedSettings); err != nil {
			return ""
		}
	}
	if match := line.FindSubmatch(userData); match != nil {
		return string(match[1])
	}
	return ""
}

// Among returns those of the instances, seen at another time, that are in the group.
func (g ScalingGroup) Among(instances []Instance) []Instance {
	present := make(map[string]bool, len(g.Instances))
	for _, instance := range g.Instances {
		present[instance.ID] = true
	}
	return Where(instances, func(instance Instance) bool { return present[instance.ID] })
}

// FleetReader reads Auto Scaling groups, by the names of their instance groups.
type FleetReader interface {
	ScalingGroups(ctx context.Context, groups []Group) (map[string]ScalingGroup, error)
}

// StillAlive asks again about instances that seem to have no Node: one may have gone, and its Node with it, between
// our reading of the two.
func StillAlive(ctx context.Context, fleet FleetReader, group Group, instances []Instance) ([]Instance, error) {
	if len(instances) == 0 {
		return nil, nil
	}
	scaling, err := fleet.ScalingGroups(ctx, []Group{group})
	return scaling[group.Name].Among(instances), err
}

// LongestHook is how long AWS lets a lifecycle hook wait for a heartbeat.
const LongestHook = 2 * time.Hour
