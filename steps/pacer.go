package steps

import "time"

const lookEvery, lookAtLeastEvery = 10 * time.Second, 2 * time.Minute

// pacer spaces out looks at the whole cluster, so that they take a quarter of the time however large it is.
type pacer struct{ due time.Time }

func (p *pacer) ifDue(look func()) {
	began := time.Now()
	if !began.Before(p.due) {
		look()
		p.due = began.Add(min(max(lookEvery, 4*time.Since(began)), lookAtLeastEvery))
	}
}
