package checks

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
)

// trusted matches the settings by which the cluster's parts know and trust each other. While old and new nodes run side by
// side, such a setting may gain a value but not lose one. The three address ranges have checks of their own.
var trusted = regexp.MustCompile(`^(` + strings.Join([]string{
	`kubeAPIServer\.(serviceAccount(Issuer|JWKSURI|KeyFile|SigningKeyFile)|additionalServiceAccountIssuers|apiAudiences)`,
	`kubeAPIServer\.(authorizationMode|clientCAFile|requestheader\w+|securePort|etcdServers(Overrides)?|encryptionProviderConfig)`,
	`kubeControllerManager\.clusterName`, `kubelet\.clusterDomain`, `clusterDNSDomain`, `masterPublicName`, `topology\.dns\.type`,
	`CAs\..+`, `keypairIDs\..+`, `serviceAccountPublicKeys`, `serviceAccountIssuerDiscovery\.discoveryStore`, `encryptionConfig`,
	`networking`, `networkCIDR`, `networkID`, `nonMasqueradeCIDR`, `configBase`, `keyStore`, `secretStore`,
	`etcdClusters\[[^\]]+\]\.(name|backups\.backupStore|etcdMembers\[[^\]]+\]\.(name|instanceGroup))`,
}, "|") + `)$`)

func trustSettings(facts Facts) (Finding, error) {
	configs, unread, errConfigs := activeConfigs(facts)
	future, errFuture := facts.future(facts.lastHop())
	started, errStarted := startedWith(facts)
	if err := cmp.Or(errConfigs, errFuture, errStarted); err != nil {
		return Finding{}, err
	}
	var wrong problems
	// A program's flags show what it runs better than a published file, which it may never have read.
	for i, config := range configs {
		configs[i].settings = maps.Clone(config.settings)
		for _, program := range model.Where(started, func(program activeConfig) bool { return program.group == config.group }) {
			maps.DeleteFunc(configs[i].settings, func(path string, _ specdiff.Setting) bool { return len(program.settings[path].Values) > 0 })
		}
	}
	for _, config := range append(configs, started...) {
		next := config.in(future)
		for _, path := range inspect.SortedKeys(config.settings) {
			if now := config.settings[path]; trusted.MatchString(path) && losesAValue(path, now, next) {
				wrong.add(Fail, howToKeep(facts, path, now), "old and new nodes would not trust each other after the change of %s", inspect.NewSettingChange(path, now, next[path], ""))
			}
		}
	}
	if len(unread) > 0 && !facts.Underway {
		wrong.add(Warn, "Find out what has changed since they were launched. With versioning on the state store's bucket, the plan shows it.",
			"nodes of %s run an earlier configuration than the published one, which can no longer be read", model.Brief(unread))
	}
	return wrong.or("the cluster's parts keep their names, keys and certificate authorities"), nil
}

// startedWith has the flags of the control plane's programs, which hold whatever has been published since.
func startedWith(facts Facts) (configs []activeConfig, err error) {
	view, errView := facts.View()
	pods, errPods := facts.Pods()
	groupOf := map[string]string{}
	for _, group := range view.Groups {
		for _, instance := range group.Instances {
			if node, joined := view.NodeOf(instance); joined {
				groupOf[node.Name] = group.Name
			}
		}
	}
	for i := range pods {
		if pod := &pods[i]; len(pod.TrustFlags) > 0 && groupOf[pod.Node] != "" {
			config := activeConfig{group: groupOf[pod.Node], settings: specdiff.Settings{}}
			for flag, values := range pod.TrustFlags {
				setting := specdiff.Setting{Values: []string{strings.Join(values, ",")}}
				if flag == "api-audiences" {
					setting = specdiff.Setting{Values: values, IsList: true}
				}
				config.settings[model.TrustFlags[flag]] = setting
			}
			configs = append(configs, config)
		}
	}
	return configs, cmp.Or(errView, errPods)
}

func losesAValue(path string, now specdiff.Setting, next specdiff.Settings) bool {
	kept := next[path].Values
	// An API server takes the tokens of every issuer that it is given.
	if strings.HasSuffix(path, "Issuer") || strings.HasSuffix(path, "Issuers") {
		kept = slices.Concat(next["kubeAPIServer.serviceAccountIssuer"].Values, next["kubeAPIServer.additionalServiceAccountIssuers"].Values)
	}
	items := func(values []string) []string { return strings.Split(strings.Join(values, ","), ",") }
	return slices.ContainsFunc(items(now.Values), func(item string) bool { return item != "false" && item != "" && !slices.Contains(items(kept), item) })
}

func howToKeep(facts Facts, path string, now specdiff.Setting) string {
	const apart = "Make such a change separately from an upgrade."
	isOfAProgram := strings.HasPrefix(path, "kubeAPIServer.") || strings.HasPrefix(path, "kubeControllerManager.")
	switch {
	case strings.HasPrefix(path, "CAs.") || strings.HasPrefix(path, "keypairIDs.") || path == "serviceAccountPublicKeys":
		return "Finish the rotation of that keypair first, with an update and a roll."
	case now.Secret || !isOfAProgram && path != "clusterDNSDomain":
		return "Put the old value back. " + apart
	case now.IsList:
		return run(facts.kopsEdit("", setAll("spec."+path, now.Values)...)) + " " + apart
	}
	return run(facts.kopsEdit("", set("spec."+path, now.String()))) + " " + apart
}
