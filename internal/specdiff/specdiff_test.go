package specdiff

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCompareShowsPathsAndOnlyHarmlessValues(t *testing.T) {
	differences, err := Compare([]byte(`kind: Cluster
metadata: {name: c, generation: 1}
spec: {kubernetesVersion: 1.30.8, fileAssets: [{content: old-secret}], networking: {calico: {}}}
---
kind: InstanceGroup
metadata: {name: a}
spec: {maxSize: 2}
---
kind: InstanceGroup
metadata: {name: gone}
`), []byte(`metadata: {generation: 2, name: c}
kind: Cluster
spec: {kubernetesVersion: 1.31.9, fileAssets: [{content: new-secret}], networking: {cilium: {}}, note: ""}
---
kind: InstanceGroup
metadata: {name: a}
spec: {maxSize: 3}
`))
	require.NoError(t, err)
	var lines []string
	for _, difference := range differences {
		lines = append(lines, fmt.Sprint(difference))
	}
	require.Equal(t, []string{
		"Cluster/c spec.fileAssets[0].content changed",
		"Cluster/c spec.kubernetesVersion changed from 1.30.8 to 1.31.9",
		"Cluster/c spec.networking.calico was removed",
		"Cluster/c spec.networking.cilium was added",
		"Cluster/c spec.note was added",
		"InstanceGroup/a spec.maxSize changed from 2 to 3",
		"InstanceGroup/gone was removed",
	}, lines)
}
