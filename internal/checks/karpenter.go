package checks

import "github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"

func noKarpenter(facts Facts) (Finding, error) {
	refusal := found(Fail, "the cluster uses Karpenter, whose nodes this release cannot upgrade safely").
		withFix("Upgrade this cluster by hand, as kops's documentation describes.")
	if facts.Cluster.UsesKarpenter() {
		return refusal, nil
	}
	autoscalers, err := facts.Autoscalers()
	if err != nil {
		return Finding{}, err
	}
	for _, autoscaler := range autoscalers {
		if autoscaler.Kind == model.Karpenter {
			return refusal.about([]string{autoscaler.String()}), nil
		}
	}
	return found(Pass, "the cluster does not use Karpenter"), nil
}
