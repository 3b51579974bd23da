package rehearse

import (
	"context"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/machines"
)

// Nothing in the copy takes time of its own. So once it has been quiet for long enough, what is missing will never come.
const (
	look = 250 * time.Millisecond
	// After idle, the referee does what a real cluster would have done in time.
	idle = 2 * time.Second
	// stalled is above the engine's short waits, and stalledInPlace above the one for room in a group that cannot surge.
	stalled, stalledInPlace = 20 * time.Second, 2*time.Minute + stalled
)

// referee watches a roll, and then the pods that it has moved. When they stall, it records why, and clears the way, so
// that one rehearsal finds every problem.
func (s *stage) referee(ctx context.Context, finished <-chan struct{}) error {
	for helpedAt := time.Now(); !s.stopped; {
		if err := sleep(ctx, look); err != nil {
			return err
		}
		isFinished, quiet := isClosed(finished), s.pods.QuietFor()
		if isFinished && quiet > look && len(s.shortWorkloads()) == 0 {
			return nil
		}
		if quiet < idle || time.Since(helpedAt) < idle {
			continue
		}
		helpedAt = time.Now()
		if err := s.help(ctx); err != nil {
			return err
		}
		if s.pods.QuietFor() < s.stallTimeout() {
			continue
		}
		found, err := s.judge(ctx)
		switch _, activity := s.run.state(); {
		case err != nil || !found && isFinished:
			return err
		case !found:
			s.stop(activity, "`kops-safe-upgrade diagnose` says what is wrong with the cluster today.")
		}
		s.pods.Touch()
	}
	return nil
}

// settle waits until the controllers and the scheduler have nothing left to do.
func (s *stage) settle(ctx context.Context) error {
	const settled, longest = 3 * time.Second, 2 * time.Minute
	s.pods.Touch()
	for began := time.Now(); s.pods.QuietFor() < settled && time.Since(began) < longest; {
		if err := sleep(ctx, look); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err()
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// shortWorkloads have fewer ready pods than before the upgrade, and a controller that should bring them back.
func (s *stage) shortWorkloads() map[model.Owner]machines.Count {
	short := s.pods.Counts()
	for owner, count := range short {
		if count.Ready >= s.baseline[owner] || count.Lost == nil || owner.Kind == "" || owner.Kind == model.KindDaemonSet ||
			// It has been reported, and what it lacks is never created.
			s.helped.has(owner) && count.Pods < s.baseline[owner] {
			delete(short, owner)
		}
	}
	return short
}

// unplaced are the pods without a node that the upgrade is to blame for.
func (s *stage) unplaced() []*machines.Pod {
	short := s.shortWorkloads()
	return model.Where(s.pods.All(), func(pod *machines.Pod) bool {
		_, isShort := short[pod.Owner()]
		if pod.Node != "" {
			return isShort && s.kubelets.IsGone(pod.Node)
		}
		return pod.Unschedulable != "" && (isShort || pod.Pinned() && pod.TiedTo() != machines.Elsewhere)
	})
}

// held are the pods that a drain has yet to evict.
func (s *stage) held() (pods []*machines.Pod) {
	draining, _ := s.run.state()
	for _, node := range inspect.SortedKeys(draining) {
		pods = append(pods, model.Where(s.pods.On(node), func(pod *machines.Pod) bool { return !pod.Pinned() })...)
	}
	return pods
}

func (s *stage) stallTimeout() time.Duration {
	draining, _ := s.run.state()
	unplaced, counts := s.unplaced(), s.pods.Counts()
	for _, pod := range s.held() {
		i := slices.IndexFunc(s.Cluster.Groups, func(g model.Group) bool { return g.Name == draining[pod.Node] })
		cannotSurge := i >= 0 && (s.Cluster.Groups[i].MayHoldEtcd() || s.Cluster.Groups[i].RollingUpdate.ForbidsSurge())
		lacksRoom := slices.ContainsFunc(unplaced, func(other *machines.Pod) bool { return other.Owner() == pod.Owner() })
		if cannotSurge && lacksRoom && counts[pod.Owner()].Ready > 1 {
			return stalledInPlace
		}
	}
	return stalled
}
