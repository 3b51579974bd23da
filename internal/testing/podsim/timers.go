package podsim

import (
	"cmp"
	"container/heap"
	"slices"
	"time"
)

type timer struct {
	at     time.Time
	serial int
	fire   func()
}

type timers []timer

func (t timers) Len() int      { return len(t) }
func (t timers) Swap(i, j int) { t[i], t[j] = t[j], t[i] }
func (t timers) Less(i, j int) bool {
	return cmp.Or(t[i].at.Compare(t[j].at), cmp.Compare(t[i].serial, t[j].serial)) < 0
}
func (t *timers) Push(item any) { *t = append(*t, item.(timer)) }
func (t *timers) Pop() any {
	last := (*t)[len(*t)-1]
	*t = slices.Delete(*t, len(*t)-1, len(*t))
	return last
}

func (c *Cluster) after(delay time.Duration, fire func()) {
	c.serial++
	heap.Push(&c.timers, timer{c.now.Add(delay), c.serial, fire})
}

// Advance does, in order, what has fallen due.
func (c *Cluster) Advance() {
	now := time.Now()
	for len(c.timers) > 0 && !c.timers[0].at.After(now) {
		due := heap.Pop(&c.timers).(timer)
		c.now = due.at
		due.fire()
	}
	c.now = now
}
