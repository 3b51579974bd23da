package lab

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
	kopsapi "k8s.io/kops/pkg/apis/kops"
	"sigs.k8s.io/yaml"
)

// Role is an instance group's role, as user data spells it.
type Role string

// The roles.
const (
	ControlPlane Role = "ControlPlane"
	APIServer    Role = "APIServer"
	Worker       Role = "Node"
	Bastion      Role = "Bastion"
)

func (r Role) servesAPI() bool { return r == ControlPlane || r == APIServer }

// bootConfig is what an instance's user data tells nodeup.
type bootConfig struct {
	role        Role
	group       string
	configHash  string
	kopsVersion string
}

var (
	compressedBootConfig = regexp.MustCompile(`echo "(\S+)" \| base64 -d \| gzip -d > conf/kube_env.yaml`)
	bootConfigField      = regexp.MustCompile(`(?m)^(InstanceGroupName|InstanceGroupRole|NodeupConfigHash): "?([^"\s]+)`)
	nodeupURL            = regexp.MustCompile(`/([^/]+)/linux/amd64/nodeup`)
)

// parseUserData takes anything that does not run nodeup for a bastion's.
func parseUserData(userData []byte) bootConfig {
	config := bootConfig{role: Bastion}
	if match := nodeupURL.FindSubmatch(userData); match != nil {
		config.kopsVersion = string(match[1])
	}
	if match := compressedBootConfig.FindSubmatch(userData); match != nil {
		if reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(match[1]))); err == nil {
			userData, _ = io.ReadAll(reader)
		}
	}
	for _, match := range bootConfigField.FindAllStringSubmatch(string(userData), -1) {
		switch value := match[2]; match[1] {
		case "InstanceGroupName":
			config.group = value
		case "InstanceGroupRole":
			config.role = Role(value)
		case "NodeupConfigHash":
			config.configHash = value
		}
	}
	return config
}

// fetch returns the group's nodeupconfig, and whether nodeup would accept it.
func (b bootConfig) fetch(s *snapshot) (content []byte, matches bool) {
	folder := strings.ToLower(string(b.role))
	if b.role == ControlPlane {
		folder = "control-plane"
	}
	content = s.object("igconfig/" + folder + "/" + b.group + "/nodeupconfig.yaml")
	return content, hashOf(content) == b.configHash
}

func hashOf(content []byte) string {
	sum := sha256.Sum256(content)
	return base64.StdEncoding.EncodeToString(sum[:])
}

// nodeupConfig is the part of nodeupconfig.yaml that shows on a node.
type nodeupConfig struct {
	KubernetesVersion  string
	KubeletConfig      kopsapi.KubeletConfigSpec
	KubeProxy          kopsapi.KubeProxyConfig // no image where it is turned off
	APIServerConfig    struct{ KubeAPIServer kopsapi.KubeAPIServerConfig }
	ControlPlaneConfig struct {
		KubeControllerManager kopsapi.KubeControllerManagerConfig
		KubeScheduler         kopsapi.KubeSchedulerConfig
	}
	Networking struct{ ServiceClusterIPRange string }

	EtcdManifests    []string
	ChannelsManifest string
	StaticManifests  []struct{ Key, Path string }
}

// versions holds what a machine runs. A component that it lacks is nil.
type versions struct{ kubelet, kubeProxy, apiServer *version.Version }

func parseNodeupConfig(content []byte) (*nodeupConfig, versions, error) {
	var config nodeupConfig
	if err := yaml.Unmarshal(content, &config); err != nil {
		return nil, versions{}, err
	}
	kubelet, err := version.ParseSemantic(config.KubernetesVersion)
	if err != nil {
		return nil, versions{}, fmt.Errorf("KubernetesVersion: %w", err)
	}
	return &config, versions{
		kubelet:   kubelet,
		kubeProxy: versionOf(config.KubeProxy.Image, kubelet),
		apiServer: versionOf(config.APIServerConfig.KubeAPIServer.Image, kubelet),
	}, nil
}

// versionOf reads an image's tag, and falls back where that is not a version.
func versionOf(image string, fallback *version.Version) *version.Version {
	if image == "" {
		return nil
	}
	name, _, _ := strings.Cut(image, "@")
	if v, err := version.ParseSemantic(name[strings.LastIndex(name, ":")+1:]); err == nil {
		return v
	}
	return fallback
}
