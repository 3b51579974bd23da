package lab

import (
	"context"
	"errors"
	"log/slog"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	policylisters "k8s.io/client-go/listers/policy/v1"
	"k8s.io/klog/v2"
)

// Informers complain whenever an API server goes, which here is no news.
func init() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) }

var errAPIDown = errors.New("the API server is down")

// An apiSession is one run of the API server, with caches of what it holds.
// They stay readable after it has ended.
type apiSession struct {
	ctx   context.Context
	minor uint

	nodes      corelisters.NodeLister
	pods       corelisters.PodLister
	namespaces corelisters.NamespaceLister
	services   corelisters.ServiceLister
	daemonSets appslisters.DaemonSetLister
	budgets    policylisters.PodDisruptionBudgetLister
}

func newAPISession(ctx context.Context, client kubernetes.Interface, minor uint) (*apiSession, error) {
	factory := informers.NewSharedInformerFactory(listThenWatch{client}, 0)
	api := &apiSession{
		ctx:        ctx,
		minor:      minor,
		nodes:      factory.Core().V1().Nodes().Lister(),
		pods:       factory.Core().V1().Pods().Lister(),
		namespaces: factory.Core().V1().Namespaces().Lister(),
		services:   factory.Core().V1().Services().Lister(),
		daemonSets: factory.Apps().V1().DaemonSets().Lister(),
		budgets:    factory.Policy().V1().PodDisruptionBudgets().Lister(),
	}
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return api, ctx.Err()
}

// listThenWatch keeps informers from asking for streamed lists, which the lab's
// etcd is too old to serve.
type listThenWatch struct{ kubernetes.Interface }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

func (a *apiSession) serving() bool { return a != nil && a.ctx.Err() == nil }

// Listing a cache cannot fail.

func (a *apiSession) allNodes() []*corev1.Node {
	nodes, _ := a.nodes.List(labels.Everything())
	return nodes
}

func (a *apiSession) allPods() []*corev1.Pod {
	pods, _ := a.pods.List(labels.Everything())
	return pods
}

func (a *apiSession) allDaemonSets() []*appsv1.DaemonSet {
	sets, _ := a.daemonSets.List(labels.Everything())
	return sets
}

func (a *apiSession) allBudgets() []*policyv1.PodDisruptionBudget {
	budgets, _ := a.budgets.List(labels.Everything())
	return budgets
}
