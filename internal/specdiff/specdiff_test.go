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

func TestSecretsAreShownByNameOnly(t *testing.T) {
	settings, err := Read([]byte(`
kubelet: {maxPods: 1000000, evictionHard: "memory.available<100Mi,nodefs.available<10%", authenticationTokenWebhook: true}
etcdClusters: [{name: main, version: 3.5.21, manager: {env: [{name: A, value: hunter2}]}}]
image: registry.example/a:1@sha256:abc
hidden:
  clientSecret: hunter2
  password: 1234
  apiKey: hunter2
  repository: https://me:hunter2@files.example
  url: https://hooks.example/a?t=hunter2
  note: "first line\nhunter2"
  options: [verbose, token=hunter2]
  blob: aHVudGVyMmh1bnRlcjJodW50ZXIyaHVudGVyMmh1bnRlcjJodW50ZXIy
hooks: [{execContainer: {environment: {A: hunter2}}}]
additionalUserData: [{content: hunter2}]
`))
	require.NoError(t, err)
	shown := map[string]string{}
	for path, setting := range settings {
		if setting.String() != Hidden {
			shown[path] = setting.String()
		}
	}
	require.Equal(t, map[string]string{
		"kubelet.maxPods": "1000000", "kubelet.evictionHard": "memory.available<100Mi,nodefs.available<10%", "kubelet.authenticationTokenWebhook": "true",
		"etcdClusters[main].name": "main", "etcdClusters[main].version": "3.5.21", "image": "registry.example/a:1@sha256:abc",
	}, shown)
}
