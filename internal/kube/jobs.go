package kube

import (
	"context"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

var jobs = resource[*batchv1.JobList, *batchv1.Job, model.Job]{
	name: "Jobs", describe: describeJob, optional: true,
	client: func(api *connection) listWatcher[*batchv1.JobList] { return api.BatchV1().Jobs(metav1.NamespaceAll) },
}

// Jobs lists those that have a pod running.
func (i Inspector) Jobs(ctx context.Context) (map[model.Ref]*model.Job, error) {
	found := map[model.Ref]*model.Job{}
	return found, i.client.do(ctx, "listing "+jobs.name, func(api *connection) error {
		_, err := jobs.each(ctx, api, func(job *batchv1.Job) {
			if described := describeJob(job); described != nil {
				found[refTo(job)] = described
			}
		})
		return err
	})
}

func describeJob(job *batchv1.Job) *model.Job {
	if job.Status.Active == 0 {
		return nil
	}
	return &model.Job{SurvivesEviction: survivesEviction(job)}
}

// survivesEviction follows the Job controller, to which an evicted pod is one that has failed.
func survivesEviction(job *batchv1.Job) bool {
	for _, rule := range ptr.Deref(job.Spec.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules {
		if rule.Action == batchv1.PodFailurePolicyActionIgnore && isAboutDisruption(rule) {
			return true
		}
		isFatal := rule.Action == batchv1.PodFailurePolicyActionFailJob || rule.Action == batchv1.PodFailurePolicyActionFailIndex
		if isFatal && (isAboutDisruption(rule) || isAboutSignals(rule)) {
			return false
		}
	}
	// The status does not say which index has failed how often, so each failure counts against every one.
	if limit := job.Spec.BackoffLimitPerIndex; limit != nil && job.Status.Failed >= *limit {
		return false
	}
	const defaultBackoffLimit = 6
	return job.Status.Active <= ptr.Deref(job.Spec.BackoffLimit, defaultBackoffLimit)-job.Status.Failed
}

func isAboutDisruption(rule batchv1.PodFailurePolicyRule) bool {
	return slices.ContainsFunc(rule.OnPodConditions, func(pattern batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
		return pattern.Type == corev1.DisruptionTarget && pattern.Status != corev1.ConditionFalse
	})
}

// isAboutSignals holds for a rule that matches the exit code of a container that is stopped or killed.
func isAboutSignals(rule batchv1.PodFailurePolicyRule) bool {
	const killed, stopped = 137, 143
	codes := rule.OnExitCodes
	return codes != nil && slices.ContainsFunc([]int32{killed, stopped}, func(code int32) bool {
		return slices.Contains(codes.Values, code) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn)
	})
}
