package model

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"io"
	"regexp"
	"slices"
	"time"
)

// ScalingGroup is an Auto Scaling group as AWS reports it.
type ScalingGroup struct {
	Desired  int
	Template Template
	// Pinned is set when the group names a template version, as terraform does, and not $Latest.
	Pinned bool
	// Instances has the members, the warm pool and what kops detached, but nothing that is shutting down.
	Instances []Instance
}

// Template is one version of a launch template.
type Template struct {
	// Revision is the template's ID and version number.
	Revision string
	Image    string
	UserData []byte
	// ConfigHash is the hash of the only nodeupconfig that this user data accepts.
	ConfigHash string
}

// Instance is an EC2 instance of an instance group.
type Instance struct {
	ID string
	// Revision and ConfigHash are those of the template that launched it; empty if that is not known.
	Revision   string
	ConfigHash string
	LaunchedAt time.Time
	Warm       bool
	Detached   bool
}

// InService reports whether the instance counts towards its group's capacity.
func (i Instance) InService() bool { return !i.Warm && !i.Detached }

// NodeConfig is a group's nodeupconfig.yaml as published in S3.
type NodeConfig struct {
	Raw     []byte
	Version Version
	// KubeProxy is zero if kube-proxy is off, or its image has no version.
	KubeProxy Version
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
		if userData, err = io.ReadAll(io.LimitReader(reader, maxUnpackedSettings)); err != nil {
			return ""
		}
	}
	if match := line.FindSubmatch(userData); match != nil {
		return string(match[1])
	}
	return ""
}

// StillHas returns those of the instances, seen earlier, that are in the group now.
func (g ScalingGroup) StillHas(instances []Instance) []Instance {
	return Where(instances, func(earlier Instance) bool {
		return slices.ContainsFunc(g.Instances, func(now Instance) bool { return now.ID == earlier.ID })
	})
}
