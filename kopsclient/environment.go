package kopsclient

import (
	"crypto/sha256"
	"fmt"
	"os"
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
