package kube

import (
	"context"
	"errors"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

const (
	// watchSeconds is within requestTimeout, so a connection that has silently died is noticed as any other is.
	watchSeconds = 25
	// gatherFor lets a burst of changes reach the roller as one.
	gatherFor = 100 * time.Millisecond
)

var errListing = fault.Transient(errors.New("still listing the cluster's objects"))

// rollerFeed lists and watches. An informer would hold every whole pod in memory while it lists; this holds a page.
type rollerFeed struct {
	ctx      context.Context
	stop     context.CancelFunc
	client   *Client
	watchers sync.WaitGroup
	news     chan struct{}

	mu      sync.Mutex
	pending live.Delta
	// behind has the reason for each resource whose watch is not up to date.
	behind map[string]error
}

// Follow watches what decides which nodes can be drained, until ctx ends or the feed is closed.
func (r *Roller) Follow(ctx context.Context) live.Feed {
	f := &rollerFeed{client: r.client, news: make(chan struct{}, 1), pending: live.NewDelta(), behind: map[string]error{}}
	f.ctx, f.stop = context.WithCancel(ctx)
	const all = metav1.NamespaceAll
	follow(f, "nodes", func(api *connection) watchable[*corev1.NodeList] { return api.CoreV1().Nodes() },
		func(d live.Delta) map[string]*live.Node { return d.Nodes },
		func(node *corev1.Node) (string, *live.Node) { return node.Name, slimNode(node) })
	follow(f, "pods", func(api *connection) watchable[*corev1.PodList] { return api.CoreV1().Pods(all) },
		func(d live.Delta) map[live.UID]*live.Pod { return d.Pods },
		sharedLabels{}.slimPod)
	follow(f, "volumes", func(api *connection) watchable[*corev1.PersistentVolumeList] { return api.CoreV1().PersistentVolumes() },
		func(d live.Delta) map[string]*live.Volume { return d.Volumes }, slimVolume)
	follow(f, "Deployments", func(api *connection) watchable[*appsv1.DeploymentList] { return api.AppsV1().Deployments(all) },
		func(d live.Delta) map[live.Owner]*live.Workload { return d.Workloads }, slimDeployment)
	follow(f, "StatefulSets", func(api *connection) watchable[*appsv1.StatefulSetList] { return api.AppsV1().StatefulSets(all) },
		func(d live.Delta) map[live.Owner]*live.Workload { return d.Workloads }, slimStatefulSet)
	follow(f, "DaemonSets", func(api *connection) watchable[*appsv1.DaemonSetList] { return api.AppsV1().DaemonSets(all) },
		func(d live.Delta) map[live.Name]*live.Daemon { return d.Daemons }, slimDaemonSet)
	follow(f, "budgets", func(api *connection) watchable[*policyv1.PodDisruptionBudgetList] {
		return api.PolicyV1().PodDisruptionBudgets(all)
	},
		func(d live.Delta) map[live.Name]*live.Budget { return d.Budgets }, slimBudget)
	return f
}

func (f *rollerFeed) Close() {
	f.stop()
	f.watchers.Wait()
}

func (f *rollerFeed) Next(patience time.Duration) (live.Delta, error) {
	if patience > 0 && f.await(f.news, patience) {
		f.await(nil, gatherFor)
	}
	// A list takes as long as it takes: each of its pages has a timeout.
	for f.ctx.Err() == nil {
		if delta, err := f.take(); !errors.Is(err, errListing) {
			return delta, err
		}
		f.await(nil, gatherFor)
	}
	return live.Delta{}, f.ctx.Err()
}

func (f *rollerFeed) await(signal <-chan struct{}, limit time.Duration) bool {
	select {
	case <-signal:
		return true
	case <-time.After(limit):
	case <-f.ctx.Done():
	}
	return false
}

func (f *rollerFeed) take() (delta live.Delta, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, reason := range f.behind {
		if err == nil || errors.Is(err, errListing) {
			err = reason
		}
	}
	if err == nil {
		delta, f.pending = f.pending, live.NewDelta()
	}
	return delta, err
}

func (f *rollerFeed) update(change func()) {
	f.mu.Lock()
	change()
	f.mu.Unlock()
	select {
	case f.news <- struct{}{}:
	default:
	}
}

type listObject interface {
	metav1.ListInterface
	runtime.Object
}

type watchable[List listObject] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// follower keeps one resource's part of a feed up to date.
type follower[List listObject, Object metav1.Object, Key comparable, Slim any] struct {
	*rollerFeed
	name  string
	part  func(live.Delta) map[Key]*Slim
	slim  func(Object) (Key, *Slim)
	known map[Key]bool
	// version is where the next watch starts. If it is empty, a list comes first.
	version string
}

func follow[List listObject, Object metav1.Object, Key comparable, Slim any](f *rollerFeed, name string,
	resource func(*connection) watchable[List], part func(live.Delta) map[Key]*Slim, slim func(Object) (Key, *Slim),
) {
	w := &follower[List, Object, Key, Slim]{rollerFeed: f, name: name, part: part, slim: slim}
	w.setBehind(errListing)
	f.watchers.Go(func() {
		for pause := time.Duration(0); f.ctx.Err() == nil; {
			began := time.Now()
			err := f.client.do(f.ctx, "watching "+name, func(api *connection) error { return w.listAndWatch(resource(api)) })
			if err != nil {
				w.setBehind(err)
			}
			// A server that is shutting down ends each watch at once, and without an error.
			if pause = min(max(gatherFor, 2*pause), 10*time.Second); time.Since(began) > 10*time.Second && err == nil {
				pause = 0
			}
			f.await(nil, pause)
		}
	})
}

func (w *follower[List, Object, Key, Slim]) setBehind(reason error) {
	w.update(func() {
		if w.behind[w.name] = reason; reason == nil {
			delete(w.behind, w.name)
		}
	})
}

func (w *follower[List, Object, Key, Slim]) listAndWatch(resource watchable[List]) error {
	if w.version == "" {
		if err := w.list(resource); err != nil {
			return err
		}
	}
	err := w.watch(resource)
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		w.setBehind(errListing)
		w.version = ""
		return nil
	}
	if err != nil {
		// A list is the only way to know when all that was missed has been caught up with.
		w.version = ""
	}
	return err
}

func (w *follower[List, Object, Key, Slim]) list(resource watchable[List]) error {
	listed, version := map[Key]*Slim{}, ""
	var itemErr error
	err := eachPage(w.ctx, metav1.ListOptions{}, resource.List, func(page List) {
		version = page.GetResourceVersion()
		itemErr = errors.Join(itemErr, meta.EachListItem(page, func(item runtime.Object) error {
			if object, ok := item.(Object); ok {
				key, slim := w.slim(object)
				listed[key] = slim
			}
			return nil
		}))
	})
	if err = errors.Join(err, itemErr); err != nil {
		return err
	}
	w.update(func() {
		part := w.part(w.pending)
		for key := range w.known {
			part[key] = nil
		}
		w.known = make(map[Key]bool, len(listed))
		for key, slim := range listed {
			part[key], w.known[key] = slim, true
		}
	})
	w.version = version
	w.setBehind(nil)
	return nil
}

func (w *follower[List, Object, Key, Slim]) watch(resource watchable[List]) error {
	events, err := resource.Watch(w.ctx, metav1.ListOptions{ResourceVersion: w.version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(watchSeconds))})
	if err != nil {
		return err
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		object, ok := event.Object.(Object)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		if w.version = object.GetResourceVersion(); event.Type == watch.Bookmark {
			continue
		}
		key, slim := w.slim(object)
		if w.known[key] = true; event.Type == watch.Deleted {
			delete(w.known, key)
			slim = nil
		}
		w.update(func() { w.part(w.pending)[key] = slim })
	}
	return nil
}
