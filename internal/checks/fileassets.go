package checks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
)

// fileSettings are those of the API server that name a file which kops does not write by itself.
var fileSettings = []string{
	"admissionControlConfigFile", "auditPolicyFile", "auditWebhookConfigFile", "authenticationConfigFile",
	"authenticationTokenWebhookConfigFile", "authorizationWebhookConfigFile", "oidcCAFile",
}

// fileAssets passes a file that the servers have had from elsewhere all along, as from their image or a hook.
func fileAssets(facts Facts) (Finding, error) {
	future, errFuture := facts.future(facts.lastHop())
	published, errPublished := facts.Published()
	spec, errSpec := facts.Spec()
	if err := cmp.Or(errFuture, errPublished, errSpec); err != nil {
		return Finding{}, err
	}
	var missing problems
	for _, group := range facts.Cluster.APIGroups() {
		now, next := published.Groups[group.Name], future.Groups[group.Name]
		for _, field := range fileSettings {
			setting := "kubeAPIServer." + field
			path := strings.Join(next.Settings[setting].Values, "")
			dropped := slices.IndexFunc(spec.Cluster.FileAssets, func(asset v1alpha2.FileAssetSpec) bool { return inspect.FileAssetPath(asset.Name, asset.Path) == path })
			switch {
			case path == "", slices.Contains(next.FileAssets, path):
			case dropped >= 0:
				missing.add(Fail, fmt.Sprintf("In `%s`, give that file asset the roles ControlPlane and APIServer. kops ignores the old name Master.", facts.kopsEdit("")),
					"spec.%s names %s, and the roles of the file asset %s keep that from the API servers, which would not start", setting, path, spec.Cluster.FileAssets[dropped].Name)
			case !now.Settings[setting].Equal(next.Settings[setting]), slices.Contains(now.FileAssets, path):
				missing.add(Fail, "Add it to spec.fileAssets. If the image or a hook provides it, add --skip-check file-assets.",
					"spec.%s names %s, which kops would not write, so the API servers would not start", setting, path)
			}
		}
	}
	return missing.or("every file that the API server's settings name would be there"), nil
}
