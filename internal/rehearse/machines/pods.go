package machines

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/clone"
)

// Pod is one state of a pod in the copy. It is never changed.
type Pod struct {
	*model.Pod
	Object  *corev1.Pod
	boundAt time.Time
}

// Successor is the pod as its controller would create it again.
func (p *Pod) Successor() *corev1.Pod {
	was := p.Object.DeepCopy()
	was.Spec.NodeName = ""
	return &corev1.Pod{Spec: was.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: was.Namespace, Name: was.Name, Labels: was.Labels, Annotations: was.Annotations, OwnerReferences: was.OwnerReferences,
	}}
}

// isReported holds once a kubelet has said whether the pod is Ready.
func (p *Pod) isReported() bool {
	return slices.ContainsFunc(p.Object.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
}

// TiedTo is the node that a DaemonSet's pod is for.
func (p *Pod) TiedTo() string {
	affinity := p.Object.Spec.Affinity
	if !p.Pinned() || affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return ""
	}
	for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			return field.Values[0]
		}
	}
	return ""
}

// Pods follows every change to the copy's pods, in order, so that no low point of a workload is missed.
type Pods struct {
	mu  sync.Mutex
	all map[string]*Pod
	// starting and orphaned are the kubelets' work.
	starting  map[string]*Pod
	orphaned  []*Pod
	workloads map[model.Owner]*Count
	changedAt time.Time
}

// Count is about one workload's pods.
type Count struct {
	Pods, Ready int
	// Lost is the ready pod that it has last lost, and Fewest the fewest that a loss has left it with.
	Lost   *Pod
	Fewest int
}

// WatchPods returns once it knows them all, and follows them until ctx ends. It tells fail if it cannot.
func WatchPods(ctx context.Context, api kubernetes.Interface, fail func(error)) (*Pods, error) {
	listed, err := api.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	p := &Pods{all: map[string]*Pod{}, starting: map[string]*Pod{}, workloads: map[model.Owner]*Count{}, changedAt: time.Now()}
	for _, pod := range listed.Items {
		p.apply(&pod, false)
	}
	// Unlike an informer, this never lists again, which could skip a change.
	events, err := watchtools.NewRetryWatcherWithContext(ctx, listed.ResourceVersion,
		cache.NewListWatchFromClient(api.CoreV1().RESTClient(), "pods", metav1.NamespaceAll, fields.Everything()))
	if err != nil {
		return nil, err
	}
	go func() {
		for event := range events.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok {
				p.apply(pod, event.Type == watch.Deleted)
			}
		}
		if ctx.Err() == nil {
			fail(errors.New("the watch of the copy's pods has fallen too far behind"))
		}
	}()
	return p, nil
}

func (p *Pods) apply(object *corev1.Pod, isGone bool) {
	object.ManagedFields = nil
	is := &Pod{Pod: kube.DescribePod(object), Object: object, boundAt: time.Now()}
	is.Ready = is.Ready && !is.Terminating() && !isGone
	p.mu.Lock()
	defer p.mu.Unlock()
	count := p.workloads[is.Owner()]
	if count == nil {
		count = &Count{}
		p.workloads[is.Owner()] = count
	}
	was := p.all[is.UID]
	if was == nil {
		was = &Pod{Pod: &model.Pod{Pending: true}}
		count.Pods++
	}
	if was.UID == "" || isGone || was.Node != is.Node || was.Ready != is.Ready {
		p.changedAt = time.Now()
	}
	if is.Ready && !was.Ready {
		count.Ready++
	} else if was.Ready && !is.Ready {
		count.lose(is)
	}

	delete(p.starting, is.UID)
	if isGone {
		count.Pods--
		delete(p.all, is.UID)
		if clone.HasAbsentOwner(object) && !is.Pinned() {
			p.orphaned = append(p.orphaned, is)
		}
		return
	}
	p.all[is.UID] = is
	if is.Node != "" && !is.isReported() {
		p.starting[is.UID] = is
	}
}

func (c *Count) lose(pod *Pod) {
	c.Ready--
	if c.Lost == nil || c.Ready < c.Fewest {
		c.Fewest = c.Ready
	}
	c.Lost = pod
}

// All returns them by namespace and name.
func (p *Pods) All() []*Pod { return p.where(func(*Pod) bool { return true }) }

// On returns those of one node. For "", that is those that have none.
func (p *Pods) On(node string) []*Pod {
	return p.where(func(pod *Pod) bool { return pod.Node == node })
}

func (p *Pods) where(keep func(*Pod) bool) (pods []*Pod) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pod := range p.all {
		if keep(pod) {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *Pod) int { return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name)) })
	return pods
}

// Counts has every workload that has had a pod.
func (p *Pods) Counts() map[model.Owner]Count {
	p.mu.Lock()
	defer p.mu.Unlock()
	counts := make(map[model.Owner]Count, len(p.workloads))
	for owner, count := range p.workloads {
		counts[owner] = *count
	}
	return counts
}

// ForgetLosses is for those that came before the upgrade, as when a workload was being scaled down.
func (p *Pods) ForgetLosses() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, count := range p.workloads {
		count.Lost = nil
	}
}

// Touch counts as a change.
func (p *Pods) Touch() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.changedAt = time.Now()
}

// QuietFor is the time since a pod last came, went, got a node, or changed its readiness.
func (p *Pods) QuietFor() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.changedAt)
}

func (p *Pods) unstarted() []*Pod {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.starting))
}

func (p *Pods) noteStarted(pod *Pod) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.starting, pod.UID)
}

// orphans hands over the pods that have gone, and that nothing in the copy will create again.
func (p *Pods) orphans() (pods []*Pod) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pods, p.orphaned = p.orphaned, nil
	return pods
}

func (p *Pods) retryOrphan(pod *Pod) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.orphaned = append(p.orphaned, pod)
}
