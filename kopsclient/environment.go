package kopsclient

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
)

// renderVariables change what kops renders. Several are copied into the control plane's user data.
var renderVariables = []string{
	"KOPS_FEATURE_FLAGS", "KOPS_BASE_URL", "KOPS_ARCH", "KOPSCONTROLLER_IMAGE", "DNSCONTROLLER_IMAGE",
	"KUBE_APISERVER_HEALTHCHECK_IMAGE", "CNI_VERSION_URL", "CNI_ASSET_HASH_STRING", "GOSSIP_DNS_CONN_LIMIT",
	"S3_ENDPOINT", "S3_REGION", "S3_ACCESS_KEY_ID", "S3_SECRET_ACCESS_KEY",
}

// RenderEnvironment returns the variables that are set and that affect rendering.
// All but the feature flags may hold a credential, so they are given as digests, salted with salt.
func RenderEnvironment(salt string) map[string]string {
	environment := map[string]string{}
	for _, name := range renderVariables {
		switch value := os.Getenv(name); {
		case value == "":
		case name == "KOPS_FEATURE_FLAGS":
			environment[name] = value
		default:
			environment[name] = fmt.Sprintf("sha256:%.12x", sha256.Sum256([]byte(salt+"\x00"+value)))
		}
	}
	return environment
}

// ConfiguredStateStore reads the state store from kops's own configuration file. It is "" if none is set.
func ConfiguredStateStore() (string, error) {
	home := os.Getenv("HOME")
	if home == "" {
		return "", nil
	}
	for _, file := range []string{filepath.Join(home, ".kops.yaml"), filepath.Join(home, ".kops", "config")} {
		info, err := os.Stat(file)
		if err != nil {
			continue
		}
		// As in kops, the case of the key does not matter.
		var settings struct {
			StateStore string `json:"kops_state_store"`
		}
		const maxConfigBytes = 1 << 20
		var raw []byte
		if !info.Mode().IsRegular() || info.Size() > maxConfigBytes {
			err = fmt.Errorf("it is not a file of at most %d bytes", maxConfigBytes)
		} else if raw, err = os.ReadFile(file); err == nil {
			err = yaml.Unmarshal(raw, &settings)
		}
		if err != nil {
			return "", fault.New(fault.Usage, "%s cannot be read: %w", file, err).WithFix("Mend it, or pass --state.")
		}
		return strings.TrimSpace(settings.StateStore), nil
	}
	return "", nil
}
