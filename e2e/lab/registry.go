package lab

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// toolsMount is where real machines and their static pods see the tools. Their large programs then need no pull.
const toolsMount = "/tools"

func (t tool) mounted(elements ...string) string {
	return path.Join(toolsMount, string(t), path.Join(elements...))
}

// standInPorts has the ports that the probes of kops's addons ask, by the last part of the image's name.
var standInPorts = map[string]string{
	"app": "8080", "coredns": "8080 8181", "aws-ebs-csi-driver": "9808", "csi-node-driver-registrar": "9809",
	"aws-node-termination-handler": "8080", "cluster-autoscaler": "8085",
}

// standInNames are the commands that those addons name.
var standInNames = []string{"cluster-proportional-autoscaler", "cluster-autoscaler", "bin/aws-ebs-csi-driver", "busybox"}

// describeImage returns how an image runs, and the program that it holds.
func describeImage(name, tag string) (config v1.Config, program string, err error) {
	program = programsTool.program("standin")
	switch name {
	case "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy":
		programs, err := kubernetesTool(versionOf(tag, nil))
		return v1.Config{Entrypoint: []string{programs.mounted("bin", name)}, Env: []string{"PATH=/local/bin"}}, program, err
	case "kube-apiserver-healthcheck":
		return v1.Config{Entrypoint: []string{programsTool.mounted("bin", name)}}, program, nil
	case "etcd-manager-slim":
		return v1.Config{Entrypoint: []string{programsTool.mounted("bin", "etcd-manager")}, Env: awsEnv(storePort)}, program, nil
	case "channels":
		return v1.Config{Entrypoint: []string{kopsTool(tag).mounted("bin", name)}, Env: awsEnv(storePort)}, program, nil
	case "busybox":
		return v1.Config{Env: []string{"PATH=/"}}, nodeTool.path("root", "usr", "bin", name), nil
	// This is Karpenter. In an isolated VPC it asks for no prices.
	case "controller":
		return v1.Config{Entrypoint: []string{"/program"}, Env: append(awsEnv(awsPort), "ISOLATED_VPC=true")}, karpenterTool.program("karpenter"), nil
	}
	return v1.Config{Entrypoint: []string{"/program"}, Env: []string{"PORTS=" + standInPorts[name]}}, program, nil
}

// A registry has an image of every name, which it makes when that is first pulled.
type registry struct {
	mu      sync.Mutex
	blobs   map[string][]byte
	layers  map[string]v1.Descriptor // by program
	removed map[string]bool
}

func newRegistry() *registry {
	return &registry{blobs: map[string][]byte{}, layers: map[string]v1.Descriptor{}, removed: map[string]bool{}}
}

// RemoveImage takes an image, such as "app:2", from the registry of real nodes. Those that have pulled it keep it.
func (l *Lab) RemoveImage(image string) (restore func()) {
	set := func(removed bool) {
		l.vpc.registry.mu.Lock()
		defer l.vpc.registry.mu.Unlock()
		l.vpc.registry.removed[image] = removed
	}
	set(true)
	return func() { set(false) }
}

var registryPath = regexp.MustCompile(`^/v2/.*?([^/]+)/(manifests|blobs)/([^/]+)$`)

func (r *registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	match := registryPath.FindStringSubmatch(request.URL.Path)
	if match == nil {
		http.NotFound(w, request)
		return
	}
	digest, content, err := r.find(match[1], match[3])
	if err != nil {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	w.Header().Set("Docker-Content-Digest", digest)
	if match[2] == "manifests" {
		w.Header().Set("Content-Type", string(types.OCIManifestSchema1))
	}
	http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(content))
}

func (r *registry) find(name, reference string) (digest string, content []byte, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.removed[name+":"+reference]:
		return "", nil, errors.New("manifest unknown")
	case strings.HasPrefix(reference, "sha256:"):
		return reference, r.blobs[reference], nil
	}
	manifest, err := r.build(name, reference)
	return manifest.Digest.String(), r.blobs[manifest.Digest.String()], err
}

func (r *registry) add(kind types.MediaType, content []byte) v1.Descriptor {
	digest := v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sha256.Sum256(content))}
	r.blobs[digest.String()] = content
	return v1.Descriptor{MediaType: kind, Digest: digest, Size: int64(len(content))}
}

func (r *registry) build(name, tag string) (v1.Descriptor, error) {
	config, program, err := describeImage(name, tag)
	if err != nil {
		return v1.Descriptor{}, err
	}
	if _, known := r.layers[program]; !known {
		archive, err := layerOf(program)
		if err != nil {
			return v1.Descriptor{}, err
		}
		r.layers[program] = r.add(types.OCIUncompressedLayer, archive)
	}
	layer := r.layers[program]
	config.Env = append(config.Env, thrifty...)
	config.Labels = map[string]string{"image": name + ":" + tag}
	file, errFile := json.Marshal(v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{layer.Digest}}})
	manifest, errManifest := json.Marshal(v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: r.add(types.OCIConfigJSON, file), Layers: []v1.Descriptor{layer}})
	return r.add(types.OCIManifestSchema1, manifest), errors.Join(errFile, errManifest)
}

func layerOf(program string) ([]byte, error) {
	content, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	errHeader := w.WriteHeader(&tar.Header{Name: "program", Mode: 0o755, Size: int64(len(content))})
	_, err = w.Write(content)
	link := func(name, target string) {
		err = errors.Join(err, w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}))
	}
	for _, name := range standInNames {
		link(name, "/program")
	}
	// Static pods borrow their machine's libraries, and its iptables.
	link("lib", "usr/lib")
	link("lib64", "usr/lib64")
	err = errors.Join(errHeader, err, w.Close())
	return archive.Bytes(), err
}
