package upgrade

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const (
	watchEvery = 3 * time.Second
	// watchTimeout is how long the store may keep failing before a watch gives up.
	watchTimeout = 5 * time.Minute
)

// Watch follows another process's run, logs what it journals, and returns once it is no longer running.
func (s Service) Watch(ctx context.Context, follow Follow) (*Status, error) {
	reading, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	var latest atomic.Pointer[Status]
	if latest.Store(s.status(reading)); latest.Load().State != string(state.Running) {
		return latest.Load(), nil
	}
	s.Log.Info("Following the run of " + s.Cluster.Name + ". Ctrl-C ends only this watch.")
	defer follow(func() Status { return *latest.Load() })()

	for seen, readAt := reading.Run, time.Now(); latest.Load().State == string(state.Running); {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(watchEvery):
		}
		reading, err := s.read(ctx)
		if fault.IsTransient(err) && time.Since(readAt) < watchTimeout {
			continue
		}
		if err != nil {
			return nil, err
		}
		if reading.Run != nil {
			s.logNews(seen, reading.Run)
		}
		seen, readAt = reading.Run, time.Now()
		latest.Store(s.status(reading))
	}
	return latest.Load(), nil
}

// logNews goes by position and not by time, since the clocks of two holders need not agree.
func (s Service) logNews(seen, run *state.Run) {
	if seen.ID != run.ID {
		seen = &state.Run{}
	}
	var news []state.Event
	for _, step := range run.Steps {
		if run.Started(step.ID, step.Hop) && !seen.Started(step.ID, step.Hop) {
			news = append(news, state.Event{Time: step.StartedAt, Message: "Step " + step.ID + " to " + step.Hop})
		}
	}
	added := len(run.Events) + run.EventsDropped - len(seen.Events) - seen.EventsDropped
	news = append(news, run.Events[len(run.Events)-min(max(added, 0), len(run.Events)):]...)
	slices.SortStableFunc(news, func(a, b state.Event) int { return a.Time.Compare(b.Time) })
	for _, event := range news {
		s.Log.Info(event.Message)
	}
	for _, finding := range run.Findings {
		if !slices.Contains(seen.Findings, finding) {
			s.Log.Warn(finding.ID + ": " + finding.Message)
		}
	}
}
