package downgrade

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
)

const triesAtOnce = 8

// Misfits only lists in the cluster, and creates each object on the older server as a dry run. It quotes no value.
func Misfits(ctx context.Context, cluster, older *rest.Config) (misfits []inspect.Misfit, err error) {
	live, errLive := connect(cluster)
	judge, errJudge := connect(older)
	if err := errors.Join(errLive, errJudge); err != nil {
		return nil, err
	}
	kinds, err := kindsToRead(ctx, live, judge)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var tries errgroup.Group
	tries.SetLimit(triesAtOnce)
	tried := siblings{}
	for _, k := range kinds {
		err := live.each(ctx, k, func(object *unstructured.Unstructured) {
			if isOfNoConcern(object) || tried.hasOneOf(object) {
				return
			}
			tries.Go(func() error {
				misfit, err := judge.try(ctx, k, object)
				mu.Lock()
				defer mu.Unlock()
				if misfit.Harm != "" {
					misfits = append(misfits, misfit)
				}
				return err
			})
		})
		if err != nil {
			return nil, errors.Join(fmt.Errorf("listing %s: %w", k.GroupResource(), err), tries.Wait())
		}
	}
	err = tries.Wait()
	slices.SortFunc(misfits, func(a, b inspect.Misfit) int { return strings.Compare(a.Object, b.Object) })
	return misfits, err
}

func (a api) each(ctx context.Context, k kind, visit func(*unstructured.Unstructured)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return a.dynamic.Resource(k.GroupVersionResource).List(ctx, options)
	})
	pages.PageBufferSize = 0
	err := pages.EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		visit(object.(*unstructured.Unstructured))
		return nil
	})
	// Halfway back, the list may reach a server that is older already.
	if k.isHidden && apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// try finds a field that the server does not know by its absence from the answer, as it does one that a feature gate drops.
func (a api) try(ctx context.Context, k kind, object *unstructured.Unstructured) (inspect.Misfit, error) {
	misfit := inspect.Misfit{Object: object.GetKind() + " " + strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")}
	misfit.Subject = misfit.Object
	if owner := metav1.GetControllerOf(object); owner != nil && object.GetKind() == "Pod" {
		misfit.Subject = "the pods of " + owner.Kind + " " + object.GetNamespace() + "/" + owner.Name
	}
	if k.isHidden {
		misfit.Harm = inspect.Hidden
		return misfit, nil
	}
	sent := asNew(object)
	stored, err := a.dynamic.Resource(k.GroupVersionResource).Namespace(sent.GetNamespace()).Create(ctx, sent, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	status, _ := errors.AsType[*apierrors.StatusError](err)
	switch {
	// Each API server makes that one for itself.
	case apierrors.IsAlreadyExists(err):
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		misfit.Harm, misfit.Fields = inspect.Invalid, fieldsOf(status.ErrStatus.Details)
	case err != nil:
		return misfit, fmt.Errorf("the older API server has not judged %s: %s", misfit.Object, apierrors.ReasonForError(err))
	default:
		delete(sent.Object, "metadata")
		if misfit.Fields = lost("", sent.Object, stored.Object); len(misfit.Fields) > 0 {
			misfit.Harm = inspect.Changed
		}
	}
	return misfit, nil
}

func fieldsOf(details *metav1.StatusDetails) (fields []string) {
	if details == nil {
		return nil
	}
	for _, cause := range details.Causes {
		fields = append(fields, cause.Field)
	}
	return slices.Compact(fields)
}

// lost names the parts of one JSON value that another lacks, or has otherwise. What the other adds is a default.
func lost(path string, sent, stored any) (fields []string) {
	switch sent := sent.(type) {
	case nil:
	case map[string]any:
		kept, _ := stored.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(sent)) {
			fields = append(fields, lost(strings.TrimPrefix(path+"."+key, "."), sent[key], kept[key])...)
		}
	case []any:
		kept, _ := stored.([]any)
		if len(kept) < len(sent) {
			return []string{path}
		}
		for i := range sent {
			fields = append(fields, lost(fmt.Sprintf("%s[%d]", path, i), sent[i], kept[i])...)
		}
	default:
		if !reflect.DeepEqual(sent, stored) {
			return []string{path}
		}
	}
	if stored == nil && len(fields) > 0 {
		return []string{path}
	}
	return fields
}
