package checks_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/diagnose"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/progress"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/snapshot"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// BenchmarkRollWithDiagnosis has the engine, diagnosis and progress share one process and the real watches.
// The engine taints every worker and begins its first wave, and diagnosis then looks five times.
func BenchmarkRollWithDiagnosis(b *testing.B) {
	atEachSize(b, func(b *testing.B, api largeAPI) {
		measure(b, func() {
			ctx, stop := context.WithCancel(b.Context())
			defer stop()
			account, cluster := newLargeAccount(api.nodes), api.client(b, "").Watch(ctx)
			run := &firstWave{account: account, counter: progress.NewCounter("", ""), begun: make(chan struct{})}
			engine := roller.Engine{
				Cloud: run, Kube: cluster, Run: run, Sizes: run, Cluster: account.cluster, Options: upgrade.DefaultOptions(),
				Reader: snapshot.Reader{Store: account, Cloud: run, Nodes: cluster.Nodes},
			}
			engine.Cluster.Groups, engine.Options.Parallel = account.cluster.GroupsOf(model.Worker), "10%"
			view, err := engine.View(ctx)
			require.NoError(b, err)
			ended := make(chan error)
			go func() { ended <- engine.RollNodes(ctx, view) }()
			select {
			case <-run.begun:
			case err := <-ended:
				b.Fatal(err)
			}

			doctor := diagnose.New(cluster.Snapshot(), cluster, nil)
			for range 5 {
				_, err := doctor.Examine(ctx)
				require.NoError(b, err)
				time.Sleep(time.Second)
			}
			stop()
			require.ErrorIs(b, <-ended, context.Canceled)
			require.NotEmpty(b, run.progress.Replacements)
		})
	})
}

// firstWave is AWS and the journal, for a roll whose replacements never come.
type firstWave struct {
	unhooked
	roller.Run
	roller.Sizes
	account  *largeAccount
	counter  *progress.Counter
	progress state.Progress
	once     sync.Once
	begun    chan struct{}
}

func (w *firstWave) ScalingGroups(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	found := map[string]model.ScalingGroup{}
	for _, group := range groups {
		scaling := w.account.groups[group.Name]
		scaling.Desired, scaling.Template.Revision = len(scaling.Instances), "new"
		found[group.Name] = scaling
	}
	return found, ctx.Err()
}

func (w *firstWave) Instances(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	return w.ScalingGroups(ctx, groups)
}

func (*firstWave) Detach(context.Context, model.Group, []string) error { return nil }

func (w *firstWave) Emit(event roller.Event) {
	w.counter.Count(&w.progress, event)
	if event.Kind == roller.Began {
		w.once.Do(func() { close(w.begun) })
	}
}

func (*firstWave) Change(ctx context.Context, _ string, _ time.Duration, do func(context.Context) error) error {
	return do(ctx)
}

func (*firstWave) Log() *zap.Logger                      { return zap.NewNop() }
func (*firstWave) Grown() []state.Growth                 { return nil }
func (*firstWave) Losses() []state.Loss                  { return nil }
func (*firstWave) RecordDetaching([]string) error        { return nil }
func (*firstWave) RecordLosses([]state.Loss) error       { return nil }
func (*firstWave) Doing(string)                          {}
func (*firstWave) CheckWriters(context.Context) error    { return nil }
func (*firstWave) CanariesPassed(roller.CanaryKind) bool { return true }

func (*firstWave) Baseline(short map[string]int) (map[string]int, bool, error) {
	return short, false, nil
}
