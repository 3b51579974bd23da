package diagnose

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func (w *world) NewestRevision(context.Context, model.Ref) (string, error) { return "", nil }
func (w *world) Contest(context.Context, model.Ref, string) (inspect.Contest, error) {
	return inspect.Contest{}, context.DeadlineExceeded
}

// rollout is a world in which the Deployment "operator" has an old pod on the control plane, and a new one that waits.
type rollout struct {
	*world
	newest string
	specs  map[string]*corev1.PodSpec
}

const (
	noPorts    = "0/3 nodes are available: 1 node(s) didn't have free ports for the requested pod ports"
	ownLabel   = "app"
	zoneLabel  = corev1.LabelTopologyZone
	hostLabel  = corev1.LabelHostname
	masterRole = "node-role.kubernetes.io/control-plane"
)

var ownPods = &metav1.LabelSelector{MatchLabels: map[string]string{ownLabel: "operator"}}

func newRollout(shape func(*corev1.PodSpec)) *rollout {
	r := &rollout{world: newWorld(), newest: "2", specs: map[string]*corev1.PodSpec{}}
	for i, node := range r.nodes {
		r.nodes[i].Labels = labels.Set{hostLabel: node.Name, zoneLabel: "a"}
	}
	r.nodes[0].Labels[masterRole] = ""
	r.add("old", "operator", "1", "cp", shape)
	r.add("new", "operator", "2", "", shape)
	return r
}

func (r *rollout) add(name, workload, revision, node string, shape func(*corev1.PodSpec)) *model.Pod {
	pod := model.Pod{
		Namespace: "kube-system", Name: name, UID: name, Workload: workload, Controller: model.KindReplicaSet, Critical: true, Node: node,
		Labels: labels.Set{ownLabel: workload, model.RevisionLabel: revision}, Since: ago(time.Minute), Ready: node != "",
	}
	if node == "" {
		pod.Pending, pod.Unschedulable = true, noPorts
	}
	r.pods = append(r.pods, pod)
	r.specs[name] = &corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{}}, Priority: new(int32(2_000_000_000))}
	shape(r.specs[name])
	return r.pod(name)
}

func (r *rollout) pod(name string) *model.Pod {
	return &r.pods[slices.IndexFunc(r.pods, func(pod model.Pod) bool { return pod.Name == name })]
}

func (r *rollout) NewestRevision(context.Context, model.Ref) (string, error) { return r.newest, nil }

func (r *rollout) Contest(_ context.Context, waiting model.Ref, name string) (inspect.Contest, error) {
	whole := func(pod *model.Pod) *corev1.Pod {
		meta := metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: types.UID(pod.UID), Labels: pod.Labels}
		return &corev1.Pod{ObjectMeta: meta, Spec: *r.specs[pod.Name]}
	}
	node := r.nodes[slices.IndexFunc(r.nodes, func(node model.Node) bool { return node.Name == name })]
	contest := inspect.Contest{Waiting: whole(r.pod(waiting.Name)), Node: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: node.Labels},
		Spec:       corev1.NodeSpec{Unschedulable: node.Cordoned, Taints: node.Taints},
		Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourcePods: resource.MustParse("110"),
		}},
	}}
	for _, pod := range r.pods {
		if pod.Node == name && r.specs[pod.Name] != nil {
			contest.Residents = append(contest.Residents, whole(&pod))
		}
	}
	return contest, nil
}

func (r *rollout) blocked(t *testing.T) []model.Finding {
	findings, err := New(r, r, nil).Examine(t.Context())
	require.NoError(t, err)
	return model.Where(findings, func(f model.Finding) bool { return f.ID == "rollout-blocked" })
}

func plain(*corev1.PodSpec) {}

func onPort(port int32) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) { spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: port}} }
}

func apart(topologyKey string, from *metav1.LabelSelector) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) {
		spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: topologyKey, LabelSelector: from}},
		}}
	}
}

func spread(spec *corev1.PodSpec) {
	spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
		{MaxSkew: 1, TopologyKey: hostLabel, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: ownPods},
	}
}

func using(cpu string) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) {
		spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}
	}
}

func claiming(name string) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) {
		spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}}
	}
}

func TestOldPodThatIsInItsSuccessorsWayIsNamed(t *testing.T) {
	for name, c := range map[string]struct {
		shape  func(*corev1.PodSpec)
		change func(*rollout)
		says   string
	}{
		"a host port":             {shape: onPort(9092), says: "host port"},
		"anti-affinity":           {shape: apart(hostLabel, ownPods), says: "anti-affinity"},
		"anti-affinity by zone":   {shape: apart(zoneLabel, ownPods), says: "anti-affinity"},
		"the old one's own rule":  {plain, func(r *rollout) { apart(hostLabel, ownPods)(r.specs["old"]) }, "anti-affinity"},
		"a topology spread":       {shape: spread, says: "topology spread"},
		"room":                    {shape: using("1500m"), says: "room"},
		"room, with less to keep": {using("1500m"), func(r *rollout) { r.add("app", "app", "1", "cp", using("1")); r.specs["app"].Priority = nil }, "room"},
		"a volume for one pod": {claiming("data"), func(r *rollout) {
			r.pod("new").Unschedulable = "0/3 nodes are available: 3 node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode"
		}, "ReadWriteOncePod"},
		"an old pod that is not ready, before one that is": {onPort(9092), func(r *rollout) {
			r.add("serving", "operator", "1", "intel", onPort(9092))
			r.pod("old").Ready, r.pod("new").Since = false, ago(time.Hour)
			slices.Reverse(r.pods)
		}, "host port"},
		"on a worker, when no node has come": {onPort(9092), func(r *rollout) { r.pod("old").Node, r.pod("new").Since = "intel", ago(5*time.Minute) }, "host port"},
		"the one of two whose node would do": {onPort(9092), func(r *rollout) {
			r.add("elsewhere", "operator", "1", "intel", onPort(9092))
			r.specs["new"].NodeSelector, r.pod("new").Since = map[string]string{masterRole: ""}, ago(time.Hour)
			slices.Reverse(r.pods)
		}, "host port"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRollout(c.shape)
			if c.change != nil {
				c.change(r)
			}
			findings := r.blocked(t)
			require.Len(t, findings, 1)
			require.Contains(t, findings[0].Message, c.says)
			require.Equal(t, "old", findings[0].Cure.RestartPod.Name)
		})
	}
}

func TestOldPodStaysUnlessItsRemovalWouldHelp(t *testing.T) {
	others := &metav1.LabelSelector{MatchLabels: map[string]string{ownLabel: "other"}}
	for name, change := range map[string]func(*rollout){
		"there is one revision":              func(r *rollout) { r.pod("old").Labels[model.RevisionLabel] = "2" },
		"the pod that waits is the old one":  func(r *rollout) { r.newest = "1" },
		"the rollout is paused":              func(r *rollout) { r.newest = "" },
		"it has only just begun":             func(r *rollout) { r.pod("new").Since = ago(10 * time.Second) },
		"it is not critical":                 func(r *rollout) { r.pod("new").Critical = false },
		"an autoscaler may yet add a worker": func(r *rollout) { r.pod("old").Node = "intel" },
		"the node is cordoned":               func(r *rollout) { r.nodes[0].Cordoned = true },
		"the node is not Ready":              func(r *rollout) { r.nodes[0].Ready = false },
		"the node has a taint":               func(r *rollout) { r.nodes[0].Taints = []corev1.Taint{{Key: "x", Effect: corev1.TaintEffectNoSchedule}} },
		"the new pod selects other nodes":    func(r *rollout) { r.specs["new"].NodeSelector = map[string]string{"gpu": "yes"} },
		"the new pod has another claim":      func(r *rollout) { claiming("missing")(r.specs["new"]) },
		"the new pod is too large anyway":    func(r *rollout) { using("3")(r.specs["new"]) },
		"the new pod has been scheduled":     func(r *rollout) { r.specs["new"].NodeName = "intel" },
		"another pod holds the new port": func(r *rollout) {
			onPort(80)(r.specs["new"])
			r.add("other", "other", "1", "cp", onPort(80))
		},
		"another pod of the zone repels it too": func(r *rollout) {
			apart(zoneLabel, others)(r.specs["new"])
			r.add("other", "other", "1", "intel", plain)
		},
		"its spread counts only its own revision": func(r *rollout) {
			r.specs["new"].Containers[0].Ports = nil
			spread(r.specs["new"])
			r.specs["new"].TopologySpreadConstraints[0].MatchLabelKeys = []string{model.RevisionLabel}
		},
		"a new pod has started and fails": func(r *rollout) { r.add("first", "operator", "2", "intel", plain).Ready = false },
		"another old pod is leaving":      func(r *rollout) { r.add("leaving", "operator", "1", "intel", plain).DeleteBy = time.Now() },
		"another old pod is down":         func(r *rollout) { r.add("down", "operator", "1", "intel", plain).Ready = false },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRollout(onPort(9092))
			change(r)
			require.Empty(t, r.blocked(t))
		})
	}
}

// A run bounds its cures by the key.
func TestBlockedRolloutKeepsItsKeyUntilItMakesProgress(t *testing.T) {
	r := newRollout(onPort(9092))
	key := r.blocked(t)[0].Key
	r.pod("old").UID = "made again"
	require.Equal(t, key, r.blocked(t)[0].Key)
	r.add("through", "operator", "2", "intel", plain)
	require.NotEqual(t, key, r.blocked(t)[0].Key)
}
