package machines

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/clone"
)

const (
	// A real pod takes far longer to start than an eviction takes. So no successor is Ready until the evictions have paused
	// for lull, or it has waited for longestStart, and a workload falls as low as the engine lets it.
	lull, longestStart = 250 * time.Millisecond, 3 * time.Second
	writers            = 8
)

// Kubelets plays every node's kubelet. It also creates again, unchanged, a pod whose operator or Job would.
type Kubelets struct {
	api  kubernetes.Interface
	pods *Pods
	// broken has the controllers whose pods start and are never Ready.
	broken map[types.UID]bool

	mu sync.Mutex
	// names has each Node's name by its instance, and gone those that have been removed.
	names     map[string]string
	gone      map[string]bool
	evictedAt time.Time
}

// NewKubelets takes a controller for broken if it has pods on nodes now, and none of them is Ready.
func NewKubelets(ctx context.Context, api kubernetes.Interface, pods *Pods) (*Kubelets, error) {
	k := &Kubelets{api: api, pods: pods, broken: map[types.UID]bool{}, names: map[string]string{}, gone: map[string]bool{}}
	for _, pod := range pods.All() {
		if owner := controllerOf(pod.Object); pod.isReported() && owner != "" {
			wasBroken, seen := k.broken[owner]
			k.broken[owner] = !pod.Ready && (wasBroken || !seen)
		}
	}
	nodes, err := api.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, node := range nodes.Items {
		k.names[path.Base(node.Spec.ProviderID)] = node.Name
	}
	return k, nil
}

func controllerOf(pod *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.UID
	}
	return ""
}

// IsGone reports whether a node has been terminated.
func (k *Kubelets) IsGone(node string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.gone[node]
}

// NoteEviction holds back the start of pods for a moment.
func (k *Kubelets) NoteEviction() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.evictedAt = time.Now()
}

// Run works until ctx ends, or the copy's API server fails it.
func (k *Kubelets) Run(ctx context.Context) error {
	for ticks := time.Tick(lull / 5); ctx.Err() == nil; <-ticks {
		var writes errgroup.Group
		writes.SetLimit(writers)
		for _, pod := range k.pods.unstarted() {
			writes.Go(func() error { return unlessOvertaken(k.start(ctx, pod)) })
		}
		for _, pod := range k.pods.orphans() {
			writes.Go(func() error { return k.recreate(ctx, pod) })
		}
		if err := writes.Wait(); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
	return ctx.Err()
}

func (k *Kubelets) start(ctx context.Context, pod *Pod) error {
	k.mu.Lock()
	isGone, isDue := k.gone[pod.Node], pod.Pinned() || time.Since(k.evictedAt) > lull || time.Since(pod.boundAt) > longestStart
	k.mu.Unlock()
	// The scheduler can choose a node just as it goes. A pod that names its node would only come back there, and so stays.
	isScheduled := slices.ContainsFunc(pod.Object.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled })
	if isGone && isScheduled {
		return k.Delete(ctx, pod)
	}
	if isGone || !isDue {
		return nil
	}
	_, err := k.api.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, clone.Running(pod.Object, !k.broken[controllerOf(pod.Object)]), metav1.UpdateOptions{})
	if err == nil {
		k.pods.noteStarted(pod)
	}
	return err
}

func (k *Kubelets) recreate(ctx context.Context, pod *Pod) error {
	_, err := k.api.CoreV1().Pods(pod.Namespace).Create(ctx, pod.Successor(), metav1.CreateOptions{})
	// A quota may not have counted the pod as gone yet.
	if apierrors.IsForbidden(err) {
		k.pods.retryOrphan(pod)
		return nil
	}
	return unlessOvertaken(err)
}

// Delete removes a pod whatever its budget says.
func (k *Kubelets) Delete(ctx context.Context, pod *Pod) error {
	return unlessOvertaken(k.api.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(pod.UID)}))
}

// unlessOvertaken passes over the errors that only mean that our view of the pods lags.
func unlessOvertaken(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (k *Kubelets) boot(ctx context.Context, node *corev1.Node, staticPods []*corev1.Pod) error {
	nodes := k.api.CoreV1().Nodes()
	if _, err := nodes.Create(ctx, node, metav1.CreateOptions{}); err != nil {
		return err
	}
	// Admission taints a new Node as not ready, and the controller that lifts that does not run.
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		stored, err := nodes.Get(ctx, node.Name, metav1.GetOptions{})
		if err == nil {
			stored.Spec.Taints = slices.Clone(node.Spec.Taints)
			_, err = nodes.Update(ctx, stored, metav1.UpdateOptions{})
		}
		return err
	})
	for _, pod := range staticPods {
		_, errPod := k.api.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
		err = errors.Join(err, errPod)
	}
	return err
}

func (k *Kubelets) shutDown(ctx context.Context, instance string) error {
	k.mu.Lock()
	name := cmp.Or(k.names[instance], instance)
	k.gone[name] = true
	k.mu.Unlock()
	err := unlessOvertaken(k.api.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}))
	for _, pod := range k.pods.On(name) {
		err = errors.Join(err, k.Delete(ctx, pod))
	}
	return err
}

// Elsewhere stands for any node that the rehearsal cannot foresee. The scheduler never chooses it.
const Elsewhere = "elsewhere"

// Place puts a pod that finds no node on one, so that the rehearsal can go on.
func (k *Kubelets) Place(ctx context.Context, pod *Pod) error {
	// A Node with no room for a single pod is passed over even by those that tolerate everything.
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: Elsewhere}, Spec: corev1.NodeSpec{Unschedulable: true}}
	if _, err := k.api.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); unlessOvertaken(err) != nil {
		return err
	}
	return unlessOvertaken(k.api.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: types.UID(pod.UID)},
		Target:     corev1.ObjectReference{Kind: "Node", Name: cmp.Or(pod.TiedTo(), Elsewhere)},
	}, metav1.CreateOptions{}))
}
