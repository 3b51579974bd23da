package clone

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

const writers = 16

type loader struct {
	ctx context.Context
	err error

	mu sync.Mutex
	// uids has the copy's UID for each of the cluster's.
	uids    map[types.UID]types.UID
	refused []string
}

// Load creates the objects, owners first. It returns what the API server said of those that it found invalid.
func (c *Cluster) Load(ctx context.Context, api kubernetes.Interface) (refused []string, err error) {
	l := &loader{ctx: ctx, uids: map[types.UID]types.UID{}}
	core, apps := api.CoreV1(), api.AppsV1()
	var accounts []*corev1.ServiceAccount
	for _, namespace := range c.Namespaces {
		accounts = append(accounts, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: "default"}})
	}
	load(l, c.Namespaces, func(string) creator[*corev1.Namespace] { return namespaces{core.Namespaces()} })
	load(l, accounts, core.ServiceAccounts)
	load(l, c.PriorityClasses, everywhere(api.SchedulingV1().PriorityClasses()))
	load(l, c.Nodes, everywhere(core.Nodes()))
	load(l, c.Claims, core.PersistentVolumeClaims)
	load(l, c.Volumes, everywhere(core.PersistentVolumes()))
	load(l, c.Deployments, apps.Deployments)
	load(l, c.ReplicaSets, untracked[*appsv1.ReplicaSet](apps.ReplicaSets))
	load(l, c.StatefulSets, untracked[*appsv1.StatefulSet](apps.StatefulSets))
	load(l, c.DaemonSets, apps.DaemonSets)
	load(l, c.Pods, func(namespace string) creator[*corev1.Pod] { return podsWithStatus{core.Pods(namespace)} })
	load(l, c.Budgets, untracked[*policyv1.PodDisruptionBudget](api.PolicyV1().PodDisruptionBudgets))
	load(l, c.Quotas, func(namespace string) creator[*corev1.ResourceQuota] {
		return quotasWithStatus{core.ResourceQuotas(namespace)}
	})
	load(l, c.LimitRanges, core.LimitRanges)
	slices.Sort(l.refused)
	return l.refused, l.err
}

type creator[Object any] interface {
	Create(context.Context, Object, metav1.CreateOptions) (Object, error)
}

type object[Self any] interface {
	metav1.Object
	DeepCopy() Self
}

func everywhere[Client any](client Client) func(string) Client {
	return func(string) Client { return client }
}

func load[Object object[Object], Client creator[Object]](l *loader, objects []Object, clientFor func(namespace string) Client) {
	if l.err != nil {
		return
	}
	creates, ctx := errgroup.WithContext(l.ctx)
	creates.SetLimit(writers)
	for _, original := range objects {
		creates.Go(func() error {
			object := original.DeepCopy()
			l.adopt(object)
			created, err := clientFor(object.GetNamespace()).Create(ctx, object, metav1.CreateOptions{})
			l.mu.Lock()
			defer l.mu.Unlock()
			switch {
			case err == nil:
				l.uids[original.GetUID()] = created.GetUID()
			case apierrors.IsInvalid(err):
				l.refused = append(l.refused, err.Error())
			// The API server makes some priority classes itself. A namespace that is being deleted is not copied.
			case !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err):
				return fmt.Errorf("copying %s: %w", object.GetName(), err)
			}
			return nil
		})
	}
	l.err = creates.Wait()
}

// adopt gives an object to the copy of its owner.
func (l *loader) adopt(object metav1.Object) {
	l.mu.Lock()
	defer l.mu.Unlock()
	object.SetUID("")
	owners := object.GetOwnerReferences()
	for i, owner := range owners {
		if uid, isCopied := l.uids[owner.UID]; isCopied {
			owners[i].UID = uid
		} else {
			owners[i].APIVersion, owners[i].BlockOwnerDeletion = absentOwners, nil
		}
	}
}
