package workloads_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/workloads"
)

func TestWhichWorkloadsAreLentABudget(t *testing.T) {
	budget := func(pdb model.PDB) func(*snapshot.Delta) {
		return func(delta *snapshot.Delta) {
			pdb.Name, pdb.Selector = "shop", labels.Everything()
			delta.PDBs = map[model.Ref]*model.PDB{pdb.Ref: &pdb}
		}
	}
	twin := func(delta *snapshot.Delta) {
		delta.Pods["twin"] = podOf("twin", "1", "elsewhere")
		delta.Pods["twin"].Workload = "twin"
	}
	for name, c := range map[string]struct {
		replicas, ready int
		mayLoseLast     bool
		change          func(*snapshot.Delta)
		want            []int
	}{
		"two replicas":                    {replicas: 2, ready: 2, want: []int{1}},
		"a single one must be able to go": {replicas: 1, ready: 1},
		"long short of one":               {replicas: 3, ready: 2, want: []int{2}},
		"its last ready replica stays":    {replicas: 2, ready: 1, want: []int{1}},
		"unless the user has agreed":      {replicas: 2, ready: 1, mayLoseLast: true, want: []int{2}},
		"it has its own":                  {replicas: 2, ready: 2, change: budget(model.PDB{})},
		"it has ours":                     {replicas: 2, ready: 2, change: budget(model.PDB{IsLent: true, MaxUnavailable: new(intstr.FromInt(1))})},
		"another has the same labels":     {replicas: 2, ready: 2, change: twin},
	} {
		synctest.Test(t, func(t *testing.T) {
			old := &model.Node{Name: "old", Ready: true}
			delta := snapshot.Delta{Nodes: map[string]*model.Node{"old": old}, Pods: map[string]*model.Pod{}}
			for i := range c.replicas {
				pod := podOf(fmt.Sprint("shop-", i), "1", "old")
				pod.Ready, pod.Since, pod.Labels["own"] = i < c.ready, time.Now().Add(-time.Hour), pod.Name
				delta.Pods[pod.UID], delta.Workloads = pod, map[model.Owner]*model.Workload{pod.Owner(): {Replicas: c.replicas, MaxUnavailable: 1}}
			}
			if c.change != nil {
				c.change(&delta)
			}
			never := func(*model.Node) bool { return false }
			index := workloads.New(workloads.Policy{IsNew: never, IsLeaving: never})
			index.Apply(delta)
			var got []int
			for _, lent := range index.BudgetsToLend([]*model.Node{old}, c.mayLoseLast) {
				require.Equal(t, map[string]string{model.RevisionLabel: "1"}, lent.Labels, name)
				got = append(got, lent.MaxUnavailable)
			}
			require.Equal(t, c.want, got, name)
		})
	}
}
