package kopsclient

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func TestOnlyEditedDocumentsAreReplacedAndAllElseInThemStays(t *testing.T) {
	const spec = `kind: Cluster
metadata: {name: c}
spec:
  etcdClusters: [{name: main, memoryRequest: 100Mi}, {name: events}]
  kubeAPIServer: {featureGates: {Bad: "true", Kept: "true"}, maxRequestsInflight: 10000000}
  unknownToUs: yes-really
---
kind: InstanceGroup
metadata: {name: a}
spec: {image: ami-2}
---
kind: InstanceGroup
metadata: {name: b}
spec: {image: ami-2}
`
	edited, err := editedDocuments([]byte(spec), []model.SpecEdit{
		model.SetInSpec("b", "ami-1", "image"),
		model.SetInSpec("", "3.6.5", model.EtcdVersionPath("events")...),
		{Path: []string{"kubeAPIServer", "featureGates", "Bad"}},
	})
	require.NoError(t, err)
	require.Equal(t, `kind: Cluster
metadata:
  name: c
spec:
  etcdClusters:
  - memoryRequest: 100Mi
    name: main
  - name: events
    version: 3.6.5
  kubeAPIServer:
    featureGates:
      Kept: "true"
    maxRequestsInflight: 10000000
  unknownToUs: yes-really

---
kind: InstanceGroup
metadata:
  name: b
spec:
  image: ami-1
`, string(edited))
}
