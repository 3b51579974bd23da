package model

import "strings"

// Image is a reference to a container image, taken apart.
type Image struct {
	// Repository includes the registry, if the reference names one.
	Repository, Tag, Digest string
}

// ParseImage reads "registry:port/path:tag@digest", in which all but the path is optional.
func ParseImage(reference string) Image {
	name, digest, _ := strings.Cut(reference, "@")
	if colon := strings.LastIndex(name, ":"); colon > strings.LastIndex(name, "/") {
		return Image{Repository: name[:colon], Tag: name[colon+1:], Digest: digest}
	}
	return Image{Repository: name, Digest: digest}
}

// Is reports whether the image is a path such as "calico/node", from any registry.
// Mirrors, kops's among them, often flatten a path with dashes.
func (i Image) Is(path string) bool {
	flatten := func(name string) string { return "-" + strings.ReplaceAll(name, "/", "-") }
	return strings.HasSuffix(flatten(i.Repository), flatten(path))
}

// Registry is the host that the image is pulled from, or "" for Docker Hub's short names.
func (i Image) Registry() string {
	if host, _, hasPath := strings.Cut(i.Repository, "/"); hasPath && (strings.ContainsAny(host, ".:") || host == "localhost") {
		return host
	}
	return ""
}

// ImageVersion reads the version in an image's tag. It is zero if the tag holds none.
func ImageVersion(reference string) Version {
	// A tag cannot hold "+", so builds write "_" in its place.
	tag, _, _ := strings.Cut(ParseImage(reference).Tag, "_")
	version, _ := ParseVersion(tag)
	return version
}
