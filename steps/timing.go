package steps

import "time"

// streak times how long something has been healthy without a break.
type streak struct{ since time.Time }

// lasts takes the result of one look, and returns the length of the streak.
func (s *streak) lasts(healthy bool) time.Duration {
	if !healthy {
		s.since = time.Time{}
		return 0
	}
	if s.since.IsZero() {
		s.since = time.Now()
	}
	return time.Since(s.since)
}

const lookEvery, lookAtLeastEvery = 10 * time.Second, 2 * time.Minute

// pacer spaces out looks that list the whole cluster, so that they take a quarter of the time however large it is.
type pacer struct{ due time.Time }

func (p *pacer) ifDue(look func()) {
	began := time.Now()
	if !began.Before(p.due) {
		look()
		p.due = began.Add(min(max(lookEvery, 4*time.Since(began)), lookAtLeastEvery))
	}
}
