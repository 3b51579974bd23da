//go:build e2e

package rehearse

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/kops/pkg/apis/nodeup"
	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/clone"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/programs"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// fixture is a cluster that is written down, and not run. Its rehearsal has the real programs.
type fixture struct {
	t       *testing.T
	subject Subject
	objects []runtime.Object
}

var today = model.Version{Major: 1, Minor: 32, Patch: 8}

const plainNodeup = `
APIServerConfig: {KubeAPIServer: {allowPrivileged: true}}
ControlPlaneConfig: {}
`

// newFixture has one control-plane node, and one hop.
func newFixture(t *testing.T, to string) *fixture {
	version, err := model.ParseVersion(to)
	require.NoError(t, err)
	hop := Hop{Hop: model.Hop{Version: version, RollsWorkers: true}}
	hop.Groups, hop.Nodeup = map[string]inspect.GroupConfig{}, map[string]*nodeup.Config{}
	f := &fixture{t: t, subject: Subject{
		Cluster: model.Cluster{Name: "test"}, From: today, Hops: []Hop{hop},
		Options: state.Options{Parallel: model.AutoParallel, JobTimeout: state.Duration{Duration: time.Hour}},
		Spec:    inspect.Spec{Cluster: v1alpha2.ClusterSpec{Subnets: []v1alpha2.ClusterSubnetSpec{{Name: "a", Zone: "a"}}}, Groups: map[string]v1alpha2.InstanceGroupSpec{}},
	}}
	f.add("kind: Namespace\nmetadata: {name: default}", "kind: Namespace\nmetadata: {name: kube-system}")
	f.group("servers", model.ControlPlane, 1)
	f.future("servers", func(next *inspect.GroupConfig) {
		next.Labels = map[string]string{"node-role.kubernetes.io/control-plane": ""}
		next.Taints = []corev1.Taint{{Key: "control-plane", Effect: corev1.TaintEffectNoSchedule}}
	})
	for _, name := range f.subject.Cluster.Groups[0].StaticPods() {
		f.pod(metav1.ObjectMeta{
			Namespace: "kube-system", Name: name + "-servers-0", Labels: map[string]string{"k8s-app": name}, Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "1"},
		}, corev1.PodSpec{NodeName: "servers-0", Containers: []corev1.Container{{Name: name, Image: name + ":v1.32.8"}}})
	}
	return f
}

// add takes manifests. The API version may be left out if it is v1.
func (f *fixture) add(manifests ...string) {
	for _, manifest := range manifests {
		if !strings.Contains(manifest, "apiVersion") {
			manifest = "apiVersion: v1\n" + manifest
		}
		object, _, err := scheme.Codecs.UniversalDeserializer().Decode([]byte(manifest), nil, nil)
		require.NoError(f.t, err)
		f.objects = append(f.objects, object)
	}
}

// group has nodes of four processors, named after it and numbered from 0, and may grow by one.
func (f *fixture) group(name string, role model.Role, size int) {
	view := model.GroupView{Group: model.Group{Name: name, Role: role}, Exists: true, Config: model.NodeConfig{Version: today}}
	view.Desired, view.MaxSize, view.Template.InstanceType = size, size+1, "large"
	if role == model.ControlPlane {
		view.Etcd = []string{"main"}
	}
	nodes, room := f.subject.View.Nodes, corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourcePods: resource.MustParse("110")}
	for i := range size {
		id := fmt.Sprint(name, "-", i)
		view.Instances, nodes = append(view.Instances, model.Instance{ID: id, Zone: "a"}), append(nodes, model.Node{Name: id, InstanceID: id, Labels: map[string]string{corev1.LabelInstanceTypeStable: "large"}})
		node := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: id, Labels: map[string]string{
				groupLabel: name, "node-role.kubernetes.io/" + string(role): "", corev1.LabelHostname: id, corev1.LabelInstanceTypeStable: "large",
			}},
			Spec: corev1.NodeSpec{ProviderID: "aws:///a/" + id},
			Status: corev1.NodeStatus{
				Capacity: room, Allocatable: room, NodeInfo: corev1.NodeSystemInfo{KubeletVersion: today.String()},
				Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			},
		}
		if role == model.ControlPlane {
			node.Spec.Taints = []corev1.Taint{{Key: "control-plane", Effect: corev1.TaintEffectNoSchedule}}
		}
		f.objects = append(f.objects, node)
	}
	f.subject.Cluster.Groups = append(f.subject.Cluster.Groups, view.Group)
	f.subject.View = model.NewView(append(f.subject.View.Groups, view), nodes)
	f.subject.Spec.Groups[name] = v1alpha2.InstanceGroupSpec{Subnets: []string{"a"}}
	f.nodeup(name, plainNodeup)
	f.future(name, func(next *inspect.GroupConfig) { next.Labels = map[string]string{groupLabel: name} })
}

func (f *fixture) nodeup(group, content string) {
	config := &nodeup.Config{}
	require.NoError(f.t, yaml.UnmarshalStrict([]byte(content), config))
	f.subject.Hops[0].Nodeup[group] = config
}

func (f *fixture) future(group string, change func(*inspect.GroupConfig)) {
	next := f.subject.Hops[0].Groups[group]
	change(&next)
	f.subject.Hops[0].Groups[group] = next
}

func (f *fixture) pod(meta metav1.ObjectMeta, spec corev1.PodSpec) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: meta, Spec: spec, Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}}
	f.objects = append(f.objects, pod)
	return pod
}

// workload has a ready pod on each of the nodes. Of its kinds, only ReplicaSet and DaemonSet get their object.
func (f *fixture) workload(kind, ref, podSpec string, nodes ...string) (pods []*corev1.Pod) {
	namespace, name, _ := strings.Cut(ref, "/")
	spec := corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app:1"}}}
	require.NoError(f.t, yaml.UnmarshalStrict([]byte("{"+podSpec+"}"), &spec))
	labels := map[string]string{"app": name}
	meta, selector := metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name)}, &metav1.LabelSelector{MatchLabels: labels}
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec}
	switch model.Kind(kind) {
	case model.KindReplicaSet:
		f.objects = append(f.objects, &appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(len(nodes))), Selector: selector, Template: template}})
	case model.KindDaemonSet:
		f.objects = append(f.objects, &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}})
	}
	owners := []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: meta.UID, Controller: new(true)}}
	for i, node := range nodes {
		spec := *spec.DeepCopy()
		spec.NodeName = node
		pods = append(pods, f.pod(metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint(name, "-", i), Labels: labels, OwnerReferences: owners}, spec))
	}
	return pods
}

func (f *fixture) budget(app, meta, spec, status string) {
	f.add(fmt.Sprintf("apiVersion: policy/v1\nkind: PodDisruptionBudget\nmetadata: {namespace: default, name: %s, %s}\nspec: {selector: {matchLabels: {app: %[1]s}}, %[3]s}\nstatus: {%s}",
		app, meta, spec, status))
}

func needing(cpu string) string {
	return "containers: [{name: app, image: app, resources: {requests: {cpu: '" + cpu + "'}}}]"
}

func (f *fixture) rehearse() *Result {
	t := f.t
	dirs, err := lab.Binaries(f.subject.Hops[0].Version.String())
	require.NoError(t, err)
	source, err := programs.InDirectories(t.Context(), dirs)
	require.NoError(t, err)
	f.subject.Objects, err = clone.Read(t.Context(), func(_ context.Context, visit func(runtime.Object) error) error {
		for i, object := range f.objects {
			if meta := object.(metav1.Object); meta.GetUID() == "" {
				meta.SetUID(types.UID(fmt.Sprint(i)))
			}
			require.NoError(t, visit(object))
		}
		return nil
	})
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	result, err := Run(ctx, f.subject, source, t.TempDir(), zaptest.NewLogger(t, zaptest.Level(zap.InfoLevel)))
	require.NoError(t, err)
	require.NotContains(t, strings.Join(result.NotRehearsed, "\n"), "could not be copied")
	return result
}

// requireProblems takes a part of each one's reason, by its kind and its field or workload.
func requireProblems(t *testing.T, result *Result, wanted map[string]string) {
	t.Helper()
	found := map[string]string{}
	for _, problem := range result.Problems {
		found[string(problem.Kind)+" "+problem.Field+problem.Workload] = problem.Reason
		t.Logf("%s: %s", problem.Message, problem.Reason)
	}
	require.Equal(t, inspect.SortedKeys(wanted), inspect.SortedKeys(found))
	for problem, reason := range wanted {
		require.Contains(t, found[problem], reason, problem)
	}
	require.Equal(t, len(wanted) == 0, result.Passed)
}
