package inspect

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
