package eviction_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/eviction"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func TestJudge(t *testing.T) {
	budget := func(minAvailable, healthy, expected int) *model.PDB {
		return &model.PDB{
			MinAvailable: new(intstr.FromInt(minAvailable)), Observed: true,
			Desired: minAvailable, Healthy: healthy, Expected: expected, Allowed: max(0, healthy-minAvailable),
		}
	}
	ready := model.Pod{Node: "n", Controller: model.KindReplicaSet, Ready: true}
	unready, pending, longhorn := ready, ready, ready
	unready.Ready, pending.Ready, pending.Pending, longhorn.Controller = false, false, true, "InstanceManager"
	for name, c := range map[string]struct {
		pod     model.Pod
		budgets []*model.PDB
		want    eviction.Answer
	}{
		"no budget":                            {ready, nil, eviction.Allowed},
		"room for one":                         {ready, []*model.PDB{budget(1, 2, 2)}, eviction.Allowed},
		"a peer is down":                       {ready, []*model.PDB{budget(1, 1, 2)}, eviction.Spent},
		"that peer itself":                     {unready, []*model.PDB{budget(1, 1, 2)}, eviction.Allowed},
		"both are down":                        {unready, []*model.PDB{budget(1, 0, 2)}, eviction.Unhealthy},
		"one that has not started":             {pending, []*model.PDB{budget(1, 0, 2)}, eviction.Allowed},
		"all must stay":                        {ready, []*model.PDB{budget(2, 2, 2)}, eviction.Never},
		"an operator's pod, though not budget": {longhorn, []*model.PDB{budget(1, 1, 1)}, eviction.UntilItsOperatorActs},
		"two budgets":                          {ready, []*model.PDB{budget(1, 2, 2), budget(1, 2, 2)}, eviction.Overlap},
	} {
		require.Equal(t, c.want, eviction.Judge(&c.pod, c.budgets...), name)
	}
}

func TestHarms(t *testing.T) {
	facts := eviction.Facts{
		Volumes: model.Volumes{{Name: "ssd"}: {Local: true}, {Name: "efs"}: {}},
		Jobs:    map[model.Ref]*model.Job{{Name: "retries"}: {SurvivesEviction: true}, {Name: "once"}: {}},
	}
	for name, c := range map[string]struct {
		pod   model.Pod
		check string
	}{
		"a local volume":            {model.Pod{Controller: model.KindReplicaSet, Claims: []string{"ssd"}}, "local-data"},
		"a network volume":          {model.Pod{Controller: model.KindStatefulSet, Claims: []string{"efs"}}, ""},
		"a StatefulSet's hostPath":  {model.Pod{Controller: model.KindStatefulSet, HostData: true}, "local-data"},
		"a DaemonSet's":             {model.Pod{Controller: model.KindDaemonSet, HostData: true}, ""},
		"an emptyDir":               {model.Pod{Controller: model.KindStatefulSet, DiskScratch: true}, ""},
		"a bare pod":                {model.Pod{}, "bare-pods"},
		"a static pod":              {model.Pod{Static: true}, ""},
		"a Job that can retry":      {model.Pod{Controller: model.KindJob, Workload: "retries"}, ""},
		"one that cannot":           {model.Pod{Controller: model.KindJob, Workload: "once"}, "running-jobs"},
		"one that we have not seen": {model.Pod{Controller: model.KindJob, Workload: "new"}, "running-jobs"},
	} {
		c.pod.Node = "n"
		found := ""
		for _, harm := range facts.Harms(&c.pod, &model.Node{Name: "n"}) {
			found += harm.Check
		}
		require.Equal(t, c.check, found, name)
	}
}

func TestConsentCoversWhatWasShown(t *testing.T) {
	shown, later := eviction.Harm{Check: "bare-pods", Object: "Pod a/shown"}, eviction.Harm{Check: "bare-pods", Object: "Pod a/later"}
	job := eviction.Harm{Check: "running-jobs", Object: "Job a/once"}
	consent := eviction.Consent{Skipped: []string{"bare-pods", "running-jobs"}, Shown: map[string][]string{"bare-pods": {shown.Object}}}

	require.Nil(t, consent.Withheld([]eviction.Harm{shown}))
	require.Equal(t, &later, consent.Withheld([]eviction.Harm{shown, later}))
	require.Equal(t, &job, consent.Withheld([]eviction.Harm{job}), "only --job-timeout ends a Job")
	require.Nil(t, eviction.Consent{EndsJobs: true}.Withheld([]eviction.Harm{job}))
}
