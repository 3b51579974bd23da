package output

import (
	"cmp"
	"strings"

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
	rows := [][]string{{"CLUSTER", "KUBERNETES", "KOPS", "NEXT", "UNFINISHED RUN", "NODES, AS LAST SEEN"}}
	var problems []string
	for _, cluster := range listing.Clusters {
		run := "-"
		if status := cluster.Run; status != nil {
			run = status.Wording().Title + " is " + StateText(*status)
		}
		rows = append(rows, []string{cluster.Name, shown(cluster.KubernetesVersion), shown(cluster.KopsVersion), shown(cluster.Next), run, nodesText(cluster)})
		for _, problem := range cluster.Problems {
			problems = append(problems, cluster.Name+": "+problem)
		}
	}
	p.table(rows)
	p.notices(problems)
	return p.String()
}

func nodesText(cluster upgrade.Listed) string {
	var versions []string
	for _, version := range cluster.Kubelets {
		versions = append(versions, version.String())
	}
	text := cmp.Or(strings.Join(versions, " and "), "-")
	if len(versions) > 1 {
		text = "mixed: " + text
	}
	if cluster.RolledBack {
		text += ", rolled back"
	}
	return text
}
