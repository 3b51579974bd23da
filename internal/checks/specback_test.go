package checks

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func TestOnlyWrittenSettingsThatDifferAreSetBack(t *testing.T) {
	const before = "APIServerConfig: {KubeAPIServer: {logLevel: 2, maxRequestsInflight: 400, featureGates: {Kept: 'true'}}}\nKubeletConfig: {maxPods: 50}"
	const rendered = "APIServerConfig: {KubeAPIServer: {logLevel: 3, maxRequestsInflight: 800, featureGates: {Kept: 'true', Bad: 'true'}}}\nKubeletConfig: {maxPods: 60}"
	var cluster, group inspect.Tree
	require.NoError(t, yaml.Unmarshal([]byte("spec: {kubeAPIServer: {maxRequestsInflight: 800, featureGates: {Kept: 'true', Bad: 'true'}}, kubelet: {maxPods: 70}}"), &cluster))
	require.NoError(t, yaml.Unmarshal([]byte("spec: {kubelet: {maxPods: 60}}"), &group))
	settings, err := inspect.NodeSettings([]byte(rendered))
	require.NoError(t, err)

	server := model.Group{Name: "a", Role: model.ControlPlane, Goal: model.Goal{Restore: &model.Boot{Config: []byte(before), Image: "ami-1"}}}
	edits, err := healthy().facts().editsFor(server, map[string]inspect.Tree{"": cluster, "a": group}, inspect.GroupConfig{Settings: settings, MachineImage: "ami-2"})
	require.NoError(t, err)
	// logLevel is kops's own choice, and the group's maxPods hides the cluster's.
	require.Equal(t, []model.SpecEdit{
		model.SetInSpec("a", "ami-1", "image"),
		{Group: "a", Path: []string{"kubelet", "maxPods"}, Value: json.RawMessage("50")},
		{Path: []string{"kubeAPIServer", "featureGates", "Bad"}},
		{Path: []string{"kubeAPIServer", "maxRequestsInflight"}, Value: json.RawMessage("400")},
	}, edits)
}
