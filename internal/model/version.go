// Package model describes a cluster in the terms that the clients, checks and steps share.
package model

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Version is a Kubernetes or kops release. The zero value means "not known".
type Version struct {
	Major, Minor, Patch int
}

// Target is a version that the user asked for, perhaps without its patch number.
type Target struct {
	Version
	HasPatch bool
}

const number = `(0|[1-9]\d{0,3})`

var (
	targetPattern   = regexp.MustCompile(`^v?(1)\.` + number + `(?:\.` + number + `)?$`)
	reportedPattern = regexp.MustCompile(`^v?` + number + `\.` + number + `\.` + number + `(?:[-+].*)?$`)
)

// ParseTarget reads "1.31.9", "v1.31.9" or "1.31".
func ParseTarget(text string) (Target, error) {
	match := targetPattern.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return Target{}, fmt.Errorf("%.40q is not a Kubernetes version", text)
	}
	return Target{Version: fromMatch(match), HasPatch: match[3] != ""}, nil
}

// ParseVersion reads a version that a program reported. It ignores a suffix such as "-beta.1".
func ParseVersion(text string) (Version, error) {
	match := reportedPattern.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return Version{}, fmt.Errorf("%.80q is not a version", text)
	}
	return fromMatch(match), nil
}

func fromMatch(match []string) Version {
	// The patterns admit only short runs of digits, and an absent patch is 0.
	major, _ := strconv.Atoi(match[1])
	minor, _ := strconv.Atoi(match[2])
	patch, _ := strconv.Atoi(match[3])
	return Version{major, minor, patch}
}

// Compare orders two versions as cmp.Compare does.
func (v Version) Compare(other Version) int {
	return cmp.Or(cmp.Compare(v.Major, other.Major), cmp.Compare(v.Minor, other.Minor), cmp.Compare(v.Patch, other.Patch))
}

// Before reports whether v is older than other.
func (v Version) Before(other Version) bool { return v.Compare(other) < 0 }

// IsZero reports whether the version is unknown.
func (v Version) IsZero() bool { return v == Version{} }

// Series is the version without its patch, such as "1.31".
func (v Version) Series() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

func (v Version) String() string {
	if v.IsZero() {
		return "unknown"
	}
	return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch)
}

// MarshalText makes a version a string in JSON.
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (v *Version) UnmarshalText(text []byte) (err error) {
	if *v = (Version{}); string(text) != v.String() {
		*v, err = ParseVersion(string(text))
	}
	return err
}

func (t Target) String() string {
	if t.HasPatch {
		return t.Version.String()
	}
	return t.Series()
}

// Admits reports whether version is the one that the target names, or one of its series.
func (t Target) Admits(version Version) bool {
	return t.Version == version || !t.HasPatch && t.Series() == version.Series()
}
