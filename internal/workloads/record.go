package workloads

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// maxBaseline bounds the journal's record of workloads that are short.
const maxBaseline = 1000

// Short has the ready replicas of each workload that has fewer than it wants.
func (l *Ledger) Short() map[string]int {
	short := map[string]int{}
	for _, w := range l.index.workloads {
		if len(short) == maxBaseline {
			break
		}
		if w.ready < w.wanted() {
			short[w.Owner.String()] = w.ready
		}
	}
	return short
}

// Records is what the journal must hold before the nodes are drained: each workload that has a loss or is about to, with
// the ready replicas that it is to get back to.
func (l *Ledger) Records(draining []*model.Node) []state.Loss {
	records := map[*Workload]*state.Loss{}
	note := func(w *Workload, isOwn bool, nodes ...string) {
		record := records[w]
		if record == nil {
			record = &state.Loss{Workload: w.Owner.String(), Ready: w.ready + w.Owed(), Inherited: true}
			records[w] = record
		}
		record.Nodes = append(record.Nodes, nodes...)
		if isOwn {
			record.Inherited = l.onlyCounts
		}
	}
	for w := range l.owing {
		for _, loss := range w.losses[:w.Owed()] {
			if loss.Awaited || !loss.isAdopted {
				note(w, !loss.Inherited, loss.From...)
			}
		}
	}
	for _, node := range draining {
		for _, p := range l.index.PodsOn(node) {
			switch {
			case p.Workload == nil:
			case p.isLeaving():
			case p.hasWorked:
				note(p.Workload, true, node.Name)
			}
		}
	}
	var list []state.Loss
	for record := range maps.Values(records) {
		slices.Sort(record.Nodes)
		record.Nodes = slices.Compact(record.Nodes)
		list = append(list, *record)
	}
	slices.SortFunc(list, func(a, b state.Loss) int { return strings.Compare(a.Workload, b.Workload) })
	return list
}

// OnProbation has the workloads whose successors have only just turned ready, and that have no loss. If one falls short before
// that time is over, it is still because of its move.
func (l *Ledger) OnProbation() (records []state.Loss) {
	until := map[*Workload]time.Time{}
	for _, p := range l.paidInOrder {
		if loss := l.paid[p]; loss != nil && !l.owing[p.Workload] {
			until[p.Workload] = loss.since.Add(probation).UTC()
		}
	}
	for w, end := range until {
		records = append(records, state.Loss{Workload: w.Owner.String(), Ready: w.ready, Until: end})
	}
	slices.SortFunc(records, func(a, b state.Loss) int {
		return cmp.Or(b.Until.Compare(a.Until), strings.Compare(a.Workload, b.Workload))
	})
	return records[:min(len(records), maxBaseline)]
}

// Earlier is what the journal says of the time before this process.
type Earlier struct {
	// Short is what that function returned before the first eviction.
	Short  map[string]int
	Losses []state.Loss
	// Unrecorded names the nodes that were left half drained with no record, as by kops. What a workload has lost since the
	// first eviction is put down to them.
	Unrecorded []string
	// OnlyCount is set where no successor can be expected to start before the roll is over.
	OnlyCount bool
}

// Restore opens the books, once the index has the whole cluster. isOld tells the nodes that the roll replaces.
func (l *Ledger) Restore(earlier Earlier, isOld func(node string) bool) {
	l.onlyCounts = earlier.OnlyCount
	recorded := map[string]state.Loss{}
	for _, record := range earlier.Losses {
		if record.Until.IsZero() || time.Now().Before(record.Until) {
			recorded[record.Workload] = record
		}
	}
	onOld := l.countReadyOnOld()
	for _, w := range l.index.workloads {
		name := w.Owner.String()
		atStart, wasShort := earlier.Short[name]
		record, isRecorded := recorded[name]
		if !isRecorded && len(earlier.Unrecorded) > 0 {
			record = state.Loss{Ready: w.wanted(), Nodes: earlier.Unrecorded}
			if wasShort {
				record.Ready = atStart
			}
		}
		l.restore(w, record, isOld)
		// What an earlier run has cost it is no part of how things were.
		if w.own = w.ready + len(w.losses); wasShort && !record.Inherited {
			w.own = max(atStart, onOld[w])
		}
		w.ranOnNew = w.ready > onOld[w]
		w.expected = max(w.expected, min(w.ready+len(w.losses), w.wanted()), min(w.ready+w.justDown(), w.wanted()))
		l.index.settle(w)
	}
}

func (l *Ledger) countReadyOnOld() map[*Workload]int {
	counts := map[*Workload]int{}
	for _, p := range l.index.pods {
		if p.isServing() && !l.policy.proves(l.index.Nodes[p.Node]) {
			counts[p.Workload]++
		}
	}
	return counts
}

func (l *Ledger) restore(w *Workload, record state.Loss, isOld func(string) bool) {
	lacks := min(record.Ready, w.wanted()) - w.ready
	if lacks <= 0 {
		w.setUnreadyApart()
		return
	}
	// To wait for a successor on a node that is due to go would keep away the cure.
	inherited := record.Inherited
	for _, p := range model.Where(w.Unready(), (*Pod).IsFailing) {
		if isOld(p.Node) && !slices.Contains(record.Nodes, p.Node) {
			inherited = true
		}
	}
	for range lacks {
		l.add(&Loss{Workload: w, From: record.Nodes, Inherited: inherited, Awaited: !inherited && !l.onlyCounts, since: time.Now()})
	}
}

// justDown counts the replicas that have only just gone down, which is no part of how things are.
func (w *Workload) justDown() (pods int) {
	for _, p := range w.unready {
		switch {
		case !p.HasNode():
		case p.Restarts >= crashLoop:
		case isRecent(p.Since):
			pods++
		}
	}
	return pods
}
