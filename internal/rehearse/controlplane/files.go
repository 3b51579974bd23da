package controlplane

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// noEncryption stands in for a file of keys, or for the address of a KMS plugin.
const noEncryption = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{identity: {}}]}]
`

var (
	webAddress = regexp.MustCompile(`https://([^/\s"']+)`)
	// Such a file is not ours to read, and may hold a webhook's credentials.
	namesAnotherFile = regexp.MustCompile(`\b(path|kubeConfigFile)"?\s*:`)
)

// replaceFiles puts files of ours in place of those that an API server's settings name. A flag stays if it can, since the
// program may no longer know it.
func (p *Plane) replaceFiles(settings []setting, config Config, found *Findings) (kept []setting, err error) {
	for _, s := range settings {
		value := s.values[0]
		switch s.flag {
		case "oidc-ca-file", "kubelet-certificate-authority":
			value = p.certificate()
		case "oidc-issuer-url":
			value = p.toDeadEnd(value)
		case "audit-log-path":
			value = p.path("audit.log")
		case "token-auth-file", "basic-auth-file":
			value, err = p.write(s.flag, "")
		case "encryption-provider-config", "experimental-encryption-provider-config":
			found.note("The encryption configuration was not tried, since it holds keys.")
			value, err = p.write(s.flag, noEncryption)
		case "authentication-token-webhook-config-file", "authorization-webhook-config-file":
			value, err = p.writeKubeconfig(s.flag, p.toDeadEnd("https://webhook"))
		case "audit-webhook-config-file":
			// In a blocking mode, a webhook that does not answer would fail every request.
			found.note("The audit webhook was left out.")
			found.Dropped = append(found.Dropped, s.field)
			continue
		case "audit-policy-file", "authentication-config", "admission-control-config-file":
			content, isInSpec := config.fileAsset(value)
			if !isInSpec || s.flag == "admission-control-config-file" && namesAnotherFile.MatchString(content) {
				found.note("spec.kubeAPIServer.%s was left out: %s is not in spec.fileAssets, or it names other files.", s.field, value)
				found.Dropped = append(found.Dropped, s.field)
				continue
			}
			value, err = p.write(s.flag, p.toDeadEnd(content))
		default:
			kept = append(kept, s)
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("writing a file for --%s: %w", s.flag, err)
		}
		kept = append(kept, setting{field: s.field, flag: s.flag, values: []string{value}})
	}
	if hasFlag(settings, "admission-control-config-file") && !hasFlag(kept, "admission-control-config-file") {
		kept = withoutPlugins(kept, "EventRateLimit", "ImagePolicyWebhook")
	}
	return kept, nil
}

// toDeadEnd keeps the addresses in a text distinct, as a list of issuers must be.
func (p *Plane) toDeadEnd(text string) string {
	return webAddress.ReplaceAllString(text, "https://"+p.deadEnd.Addr().String()+"/$1")
}

// withoutPlugins is for admission plugins that do not start without their configuration.
func withoutPlugins(settings []setting, plugins ...string) []setting {
	for i, s := range settings {
		if s.flag == "enable-admission-plugins" {
			enabled := slices.DeleteFunc(strings.Split(s.values[0], ","), func(plugin string) bool { return slices.Contains(plugins, plugin) })
			settings[i].values = []string{strings.Join(enabled, ",")}
		}
	}
	return settings
}
