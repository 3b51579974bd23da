package rehearse

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/autoscalers"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/machines"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const reportEvery = 15 * time.Second

// run is what the engine works for in a rehearsal, and its way into the copy. It has no journal, and calls no hook.
type run struct {
	kube.Watched
	log      *zap.Logger
	pods     *machines.Pods
	kubelets *machines.Kubelets

	mu       sync.Mutex
	activity string
	// draining has the group of each node that the engine has cordoned and not yet terminated.
	draining   map[string]string
	groupOf    map[string]string
	waves      waves
	replaced   int
	reportedAt time.Time
}

func newRun(log *zap.Logger, pods *machines.Pods, kubelets *machines.Kubelets, api kube.Watched) *run {
	return &run{Watched: api, log: log, pods: pods, kubelets: kubelets, draining: map[string]string{}, groupOf: map[string]string{}, reportedAt: time.Now()}
}

func (r *run) Cordon(ctx context.Context, node string) error {
	r.mu.Lock()
	r.draining[node] = r.groupOf[node]
	r.mu.Unlock()
	r.kubelets.NoteEviction()
	return r.Watched.Cordon(ctx, node)
}

func (r *run) EvictPod(ctx context.Context, namespace, name, uid string) error {
	err := r.Watched.EvictPod(ctx, namespace, name, uid)
	if err == nil {
		r.kubelets.NoteEviction()
	}
	return err
}

func (r *run) Change(ctx context.Context, what string, _ time.Duration, do func(context.Context) error) error {
	r.log.Debug("In the copy: " + what)
	r.pods.Touch()
	defer r.pods.Touch()
	return do(ctx)
}

// Log is silent, since the engine's lines would read as if the cluster itself were being changed.
func (r *run) Log() *zap.Logger { return zap.NewNop() }

func (r *run) Doing(activity string) {
	r.log.Debug("In the copy: " + activity)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.activity = activity
}

func (r *run) Emit(event roller.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	node := cmp.Or(event.Node, event.Instance)
	switch event.Kind {
	case roller.Began:
		r.groupOf[node] = event.Group
		r.waves.begin(event.Group, node)
	case roller.Replaced:
		delete(r.draining, node)
		r.waves.finish(event.Group)
		r.replaced++
		if time.Since(r.reportedAt) > reportEvery {
			r.reportedAt = time.Now()
			r.log.Info(fmt.Sprintf("Replaced %s of the copy", model.Count(r.replaced, "node")))
		}
	}
}

func (r *run) PassCanaries(context.Context, roller.CanaryKind, []string, bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waves.close()
	return nil
}

func (r *run) CanariesPassed(roller.CanaryKind) bool                 { return false }
func (r *run) CheckWriters(context.Context) error                    { return nil }
func (r *run) RecordEtcdBackups(context.Context) error               { return nil }
func (r *run) LendBudgets(context.Context, []model.LentBudget) error { return nil }
func (r *run) AllowDrift(string, autoscalers.Drift)                  {}

func (r *run) EtcdMove(context.Context) (string, []model.Backup, error) { return "", nil, nil }

func (r *run) Losses() []state.Loss            { return nil }
func (r *run) RecordLosses([]state.Loss) error { return nil }

func (r *run) RecordDetaching([]string) error { return nil }

func (r *run) Baseline(short map[string]int) (map[string]int, bool, error) { return short, false, nil }

// state returns the nodes that are draining, with their groups, and what the engine last said that it waits for.
func (r *run) state() (draining map[string]string, activity string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.draining), r.activity
}

func (r *run) takeWaves() []Wave {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.waves.list
	r.waves = waves{}
	return taken
}

func (*run) Report(state.Finding) {}
