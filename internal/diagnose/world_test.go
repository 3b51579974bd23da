package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

var (
	oldVersion = model.Version{Major: 1, Minor: 30, Patch: 8}
	newVersion = model.Version{Major: 1, Minor: 31, Patch: 9}
)

func ago(d time.Duration) time.Time { return time.Now().Add(-d) }

// world is a cluster as the clients would report it. It starts healthy: a control-plane node, and a worker of each architecture.
type world struct {
	apiErr   error
	nodes    []model.Node
	pods     []model.Pod
	logs     map[string]string
	warnings map[string]string
	budgets  []model.PDB
	webhooks []inspect.Webhook
	failures []model.Event

	scaling                map[string]model.ScalingGroup
	configs                map[string]model.NodeConfig
	attempts               []model.LaunchAttempt
	consoles               map[string]string
	addons                 []model.Addon
	configAge, templateAge time.Duration
	// clockAhead is how far our clock is ahead of AWS's.
	clockAhead time.Duration
	// afterScaling runs once the groups have been read.
	afterScaling func()
	detailReads  int
}

func newWorld() *world {
	config := model.NodeConfig{Raw: []byte("config"), Version: oldVersion}
	w := &world{
		logs: map[string]string{}, warnings: map[string]string{}, consoles: map[string]string{}, configAge: time.Hour, templateAge: time.Hour,
		scaling: map[string]model.ScalingGroup{}, configs: map[string]model.NodeConfig{"masters": config, "nodes": config},
	}
	for _, group := range []string{"masters", "nodes"} {
		w.scaling[group] = model.ScalingGroup{Template: model.Template{Revision: "lt-1:1", ConfigHash: config.Hash()}}
	}
	w.addNode("cp", "masters", "amd64")
	w.addNode("intel", "nodes", "amd64")
	w.addNode("arm", "nodes", "arm64")
	w.pods = []model.Pod{{
		Namespace: "kube-system", Name: "kube-apiserver-cp", Workload: model.KubeAPIServer, Node: "cp", Static: true, Critical: true,
		Ready: true, Since: ago(time.Hour), Version: oldVersion, ServiceRange: "172.21.0.0/19",
	}}
	return w
}

func (w *world) addNode(name, group, architecture string) {
	w.launch(name, group, 2*time.Hour, w.scaling[group].Template.ConfigHash)
	w.nodes = append(w.nodes, model.Node{
		Name: name, InstanceID: name, Ready: true, ServesAPI: group == "masters", Kubelet: oldVersion, Created: ago(time.Hour), Since: ago(time.Hour),
		Traits: model.NodeTraits{Group: group, Architecture: architecture},
	})
}

func (w *world) launch(id, group string, age time.Duration, hash string) {
	scaling := w.scaling[group]
	scaling.Desired++
	scaling.Instances = append(scaling.Instances, model.Instance{ID: id, LaunchedAt: ago(age), ConfigHash: hash})
	w.scaling[group] = scaling
}

// fail adds a critical pod on the arm64 worker, unless the report says otherwise.
func (w *world) fail(pod model.Pod, age time.Duration, log string) *model.Pod {
	pod.Namespace, pod.Node, pod.Workload = "kube-system", cmp.Or(pod.Node, "arm"), cmp.Or(pod.Workload, "addon")
	pod.Name, pod.Critical, pod.Since = fmt.Sprintf("%s-%d", pod.Workload, len(w.pods)), true, ago(age)
	pod.UID, w.logs[pod.Name] = "uid-"+pod.Name, log
	w.pods = append(w.pods, pod)
	return &w.pods[len(w.pods)-1]
}

func crashing(exitCode int32) model.Container {
	return model.Container{Name: "main", Image: "example.test/addon:v2", Crashed: true, Reason: "CrashLoopBackOff", ExitCode: exitCode, Restarts: 3}
}

func waiting(reason, message string) model.Container {
	return model.Container{Name: "main", Image: "example.test/addon:v2", Reason: reason, Message: message}
}

var running = model.Container{Name: "main", Running: true}

func (w *world) doctor() *Doctor {
	groups := []model.Group{model.NewGroup("c", "masters", model.ControlPlane), model.NewGroup("c", "nodes", model.Worker)}
	return New(w, w, &Kops{Cluster: model.Cluster{Name: "c", Groups: groups}, Fleet: w, Store: w})
}

func (w *world) findings(t *testing.T) []model.Finding {
	t.Helper()
	bundle, err := w.doctor().Survey(t.Context())
	require.NoError(t, err)
	return bundle.Findings
}

func (w *world) only(t *testing.T, id model.FindingID) model.Finding {
	t.Helper()
	findings := w.findings(t)
	require.Len(t, findings, 1)
	require.Equal(t, id, findings[0].ID, findings[0].Message)
	require.NotEmpty(t, findings[0].Evidence)
	require.NotEmpty(t, findings[0].Fix)
	require.NotContains(t, findings[0].Key+findings[0].Message+findings[0].Fix, "{", "a placeholder is left")
	return findings[0]
}

func (w *world) Nodes(context.Context) ([]model.Node, error) { return w.nodes, w.apiErr }
func (w *world) Pods(_ context.Context, keep func(*model.Pod) bool) ([]model.Pod, error) {
	return model.Where(w.pods, func(pod model.Pod) bool { return keep(&pod) }), nil
}

func (w *world) ContainerLogTail(_ context.Context, pod model.Pod, _ bool) (string, error) {
	return w.logs[pod.Name], nil
}

func (w *world) PodWarnings(_ context.Context, pod model.Pod) ([]model.Event, error) {
	w.detailReads++
	if w.warnings[pod.Name] == "" {
		return nil, nil
	}
	return []model.Event{{Reason: "Failed", Message: w.warnings[pod.Name], Last: time.Now()}}, nil
}
func (w *world) CreationFailures(context.Context) ([]model.Event, error) {
	return w.failures, nil
}
func (w *world) PDBs(context.Context) ([]model.PDB, error)            { return w.budgets, nil }
func (w *world) Webhooks(context.Context) ([]inspect.Webhook, error)  { return w.webhooks, nil }
func (w *world) APIServiceAddress(context.Context) (string, error)    { return "172.21.0.1", nil }
func (w *world) AppliedAddons(context.Context) ([]model.Addon, error) { return nil, nil }
func (w *world) Addons(context.Context) ([]model.Addon, error)        { return w.addons, nil }
func (w *world) AddonsAge(context.Context) (time.Duration, error)     { return w.configAge, nil }
func (w *world) ScalingGroups(context.Context, []model.Group) (map[string]model.ScalingGroup, error) {
	scaling := maps.Clone(w.scaling)
	if w.afterScaling != nil {
		w.afterScaling()
	}
	return scaling, nil
}

func (w *world) LaunchAttempts(context.Context, model.Group) ([]model.LaunchAttempt, error) {
	return w.attempts, nil
}

func (w *world) ConsoleOutput(_ context.Context, id string) (string, error) {
	w.detailReads++
	return w.consoles[id], nil
}

func (w *world) TemplateWrittenAt(context.Context, model.Template) (time.Time, error) {
	return ago(w.templateAge), nil
}

func (w *world) NodeConfig(_ context.Context, group model.Group) (model.NodeConfig, error) {
	return w.configs[group.Name], nil
}

func (w *world) NodeConfigWritten(context.Context, model.Group) (time.Time, time.Duration, error) {
	return ago(w.configAge + w.clockAhead), w.configAge, nil
}
