package lab

import (
	"io"
	"log"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/version"
)

func watchedFleet(t *testing.T, account *snapshot) *fleet {
	quiet := log.New(io.Discard, "", 0)
	l := &Lab{life: t.Context(), debug: quiet, events: quiet}
	l.fleet = &fleet{lab: l, account: account}
	l.fleet.startWatching()
	return l.fleet
}

func TestSkewIsJudgedAgainstTheOldestAPIServer(t *testing.T) {
	v := version.MustParseSemantic
	for name, c := range map[string]struct{ kubelet, kubeProxy, breach string }{
		"level":            {"1.30.8", "1.30.8", ""},
		"newer patch":      {"1.30.9", "1.30.8", "kubelet 1.30.9 beside the 1.30.8"},
		"newer kube-proxy": {"1.30.8", "1.31.9", "kube-proxy 1.31.9 beside the 1.30.8"},
	} {
		t.Run(name, func(t *testing.T) {
			f := watchedFleet(t, &snapshot{})
			f.machines = []*machine{
				{boot: bootConfig{role: ControlPlane}, system: &system{versions: versions{apiServer: v("1.31.9")}}},
				{boot: bootConfig{role: APIServer}, system: &system{versions: versions{apiServer: v("1.30.8")}}},
			}
			f.checkSkew(&machine{
				boot:   bootConfig{role: Worker},
				system: &system{versions: versions{kubelet: v(c.kubelet), kubeProxy: v(c.kubeProxy)}},
			})
			if breaches := f.lab.Breaches(); c.breach == "" {
				require.Empty(t, breaches)
			} else {
				require.Len(t, breaches, 1)
				require.Contains(t, breaches[0].Detail, c.breach)
			}
		})
	}
}

func TestOnlyANewEgressRuleMayGoUnreported(t *testing.T) {
	old := resource{Kind: "egress rule", ID: "1", Name: "old"}
	f := watchedFleet(t, &snapshot{Resources: []resource{old}})
	f.update(&snapshot{Resources: []resource{old, {"egress rule", "2", "default"}, {"subnet", "3", "new"}}})
	f.update(&snapshot{})

	var reported []string
	for _, breach := range f.lab.Breaches() {
		reported = append(reported, breach.String())
	}
	require.Equal(t, []string{"destroyed: egress rule old was deleted", "destroyed: subnet new was deleted"}, reported)
}
