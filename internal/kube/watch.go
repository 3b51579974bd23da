package kube

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
)

const (
	// watchTime is within requestTimeout, so a connection that has silently died is noticed as any other is.
	watchTime = 25 * time.Second
	// catchUpTime is the length of the first watch after a break. Its end shows that all that was missed has come.
	catchUpTime = time.Second
)

var reconnectDelays = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Cap: 3 * time.Second, Steps: math.MaxInt}

// Watched is a Client that also keeps a snapshot.
type Watched struct {
	*Client
	snapshot *snapshot.Snapshot
}

// Watch starts its watches when the snapshot is first read, and keeps them until ctx ends.
func (c *Client) Watch(ctx context.Context) Watched {
	return Watched{c, snapshot.New(func() snapshot.Source { return startWatches(ctx, c) })}
}

// Snapshot returns the same one each time.
func (w Watched) Snapshot() *snapshot.Snapshot { return w.snapshot }

// watches are a snapshot's source. An informer would hold every whole pod in memory while it lists; these hold a page.
type watches struct {
	client  *Client
	changed chan struct{}

	mu      sync.Mutex
	pending snapshot.Delta
	// behind has the reason for each resource whose watch is not up to date.
	behind map[string]error
}

func startWatches(ctx context.Context, c *Client) *watches {
	w := &watches{client: c, changed: make(chan struct{}, 1), pending: snapshot.NewDelta(), behind: map[string]error{}}
	workloads := func(d snapshot.Delta) map[model.Owner]*model.Workload { return d.Workloads }
	ownerOf := func(kind model.Kind) func(metav1.Object) model.Owner {
		return func(object metav1.Object) model.Owner { return model.Owner{Kind: kind, Ref: refTo(object)} }
	}
	uidOf := func(object metav1.Object) string { return string(object.GetUID()) }
	follow(ctx, w, nodes(""), metav1.Object.GetName, func(d snapshot.Delta) map[string]*model.Node { return d.Nodes })
	follow(ctx, w, pods(metav1.NamespaceAll), uidOf, func(d snapshot.Delta) map[string]*model.Pod { return d.Pods })
	follow(ctx, w, pdbs(metav1.NamespaceAll), refTo, func(d snapshot.Delta) map[model.Ref]*model.PDB { return d.PDBs })
	follow(ctx, w, daemonSets, refTo, func(d snapshot.Delta) map[model.Ref]*model.DaemonSet { return d.DaemonSets })
	follow(ctx, w, volumes, metav1.Object.GetName, func(d snapshot.Delta) map[string]*model.Volume { return d.Volumes })
	follow(ctx, w, jobs, refTo, func(d snapshot.Delta) map[model.Ref]*model.Job { return d.Jobs })
	follow(ctx, w, deployments, ownerOf(model.KindDeployment), workloads)
	follow(ctx, w, statefulSets, ownerOf(model.KindStatefulSet), workloads)
	return w
}

func (w *watches) Changed() <-chan struct{} { return w.changed }

func (w *watches) Take(ctx context.Context) (delta snapshot.Delta, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(w.behind)) {
		if err == nil || errors.Is(err, snapshot.ErrCatchingUp) {
			err = w.behind[name]
		}
	}
	err = cmp.Or(ctx.Err(), err)
	if err == nil {
		delta, w.pending = w.pending, snapshot.NewDelta()
	}
	return delta, err
}

func (w *watches) update(change func()) {
	w.mu.Lock()
	change()
	w.mu.Unlock()
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// follower keeps one resource's part of the snapshot up to date.
type follower[List listObject, Object metav1.Object, Key comparable, Item any] struct {
	*watches
	resource[List, Object, Item]
	key   func(metav1.Object) Key
	part  func(snapshot.Delta) map[Key]*Item
	known map[Key]bool
	// version is where the next watch starts. If it is empty, a list comes first.
	version string
	// interrupted is set from a break in the watch until it has caught up.
	interrupted bool
}

func follow[List listObject, Object metav1.Object, Key comparable, Item any](ctx context.Context, w *watches,
	r resource[List, Object, Item], key func(metav1.Object) Key, part func(snapshot.Delta) map[Key]*Item,
) {
	f := &follower[List, Object, Key, Item]{watches: w, resource: r, key: key, part: part}
	f.setBehind(snapshot.ErrCatchingUp)
	go f.run(ctx)
}

func (f *follower[List, Object, Key, Item]) run(ctx context.Context) {
	delays := reconnectDelays
	for ctx.Err() == nil {
		err := f.watches.client.do(ctx, "watching "+f.name, func(api *connection) error { return f.listAndWatch(ctx, api) })
		if err == nil {
			delays = reconnectDelays
			continue
		}
		// One break is how every API server ends. Only a second in a row is worth telling.
		if isFirst := delays == reconnectDelays; isFirst && fault.IsTransient(err) {
			err = snapshot.ErrCatchingUp
		}
		if f.optional && apierrors.IsForbidden(err) {
			f.replaceAll(nil)
			f.version, err = "", nil
		}
		f.setBehind(err)
		f.interrupted = true
		time.Sleep(delays.Step())
	}
}

func (f *follower[List, Object, Key, Item]) setBehind(reason error) {
	f.update(func() {
		if reason == nil {
			delete(f.behind, f.name)
		} else {
			f.behind[f.name] = reason
		}
	})
}

func (f *follower[List, Object, Key, Item]) listAndWatch(ctx context.Context, api *connection) error {
	var err error
	switch {
	case f.version == "":
		err = f.relist(ctx, api)
	case f.interrupted:
		err = f.watch(ctx, api, catchUpTime)
	default:
		err = f.watch(ctx, api, watchTime)
	}
	switch {
	// The server no longer has what came after our version.
	case f.version != "" && (apierrors.IsResourceExpired(err) || apierrors.IsGone(err)):
		f.version = ""
		f.setBehind(snapshot.ErrCatchingUp)
		return nil
	case err == nil:
		f.interrupted = false
		f.setBehind(nil)
	}
	return err
}

func (f *follower[List, Object, Key, Item]) relist(ctx context.Context, api *connection) error {
	listed := map[Key]*Item{}
	version, err := f.each(ctx, api, func(object Object) { listed[f.key(object)] = f.describe(object) })
	if err != nil {
		return err
	}
	f.replaceAll(listed)
	f.version = version
	return nil
}

func (f *follower[List, Object, Key, Item]) replaceAll(listed map[Key]*Item) {
	f.update(func() {
		part := f.part(f.pending)
		for key := range f.known {
			part[key] = nil
		}
		f.known = make(map[Key]bool, len(listed))
		for key, item := range listed {
			part[key], f.known[key] = item, true
		}
	})
}

var errWatchBroke = errors.New("the API server ended the watch early")

func (f *follower[List, Object, Key, Item]) watch(ctx context.Context, api *connection, duration time.Duration) error {
	options, began := f.selector, time.Now()
	options.ResourceVersion, options.AllowWatchBookmarks, options.TimeoutSeconds = f.version, true, new(int64(duration.Seconds()))
	events, err := f.resource.client(api).Watch(ctx, options)
	if err != nil {
		return err
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		object, ok := event.Object.(Object)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		f.version = object.GetResourceVersion()
		if event.Type != watch.Bookmark {
			f.apply(event.Type, object)
		}
	}
	// The client hides a connection that was closed or timed out, so only the clock tells that from a proper end.
	if lasted := time.Since(began); lasted < duration*9/10 || lasted >= requestTimeout {
		return errWatchBroke
	}
	return nil
}

func (f *follower[List, Object, Key, Item]) apply(change watch.EventType, object Object) {
	var item *Item
	key := f.key(object)
	if change == watch.Deleted {
		delete(f.known, key)
	} else {
		item, f.known[key] = f.describe(object), true
	}
	f.update(func() { f.part(f.pending)[key] = item })
}
