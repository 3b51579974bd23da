package output

import (
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
)

// ListText shows the clusters of a state store.
func ListText(store string, listing upgrade.Listing) string {
	var p page
	if len(listing.Clusters) == 0 {
		p.line("%s has no cluster.", store)
		return p.String()
	}
	shown := func(version model.Version) string {
		if version.IsZero() {
			return "-"
		}
		return version.String()
	}
	rows := [][]string{{"CLUSTER", "KUBERNETES", "KOPS", "NEXT", "UNFINISHED RUN"}}
	var problems []string
	for _, cluster := range listing.Clusters {
		run := "-"
		if status := cluster.Run; status != nil {
			run = upgrade.Title(status.Kind, status.From, status.To) + " is " + StateText(*status)
		}
		rows = append(rows, []string{cluster.Name, shown(cluster.KubernetesVersion), shown(cluster.KopsVersion), shown(cluster.Next), run})
		for _, problem := range cluster.Problems {
			problems = append(problems, cluster.Name+": "+problem)
		}
	}
	p.table(rows)
	p.notices(problems)
	return p.String()
}
