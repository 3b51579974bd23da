package rehearse

import "slices"

// waves sorts replacements by how many had to come before each. The engine itself begins one whenever it has room.
type waves struct {
	list []Wave
	// first is the earliest wave that is still open.
	first int
	// underWay has the waves of each group's unfinished replacements, oldest first.
	underWay map[string][]int
	// freed has the replacements that are done, and whose room no other has taken.
	freed []slot
}

type slot struct {
	group string
	wave  int
}

func (w *waves) begin(group, node string) {
	wave := w.first
	if len(w.freed) > 0 {
		i := max(0, slices.IndexFunc(w.freed, func(s slot) bool { return s.group == group }))
		wave, w.freed = max(wave, w.freed[i].wave+1), slices.Delete(w.freed, i, i+1)
	}
	if w.underWay == nil {
		w.underWay = map[string][]int{}
	}
	if wave == len(w.list) {
		w.list = append(w.list, Wave{})
	}
	w.underWay[group], w.list[wave].Nodes = append(w.underWay[group], wave), append(w.list[wave].Nodes, node)
	if !slices.Contains(w.list[wave].Groups, group) {
		w.list[wave].Groups = append(w.list[wave].Groups, group)
	}
}

// finish counts the group's oldest replacement as done. In the copy an empty node overtakes the others, but a real one
// must wait for a boot as they do.
func (w *waves) finish(group string) {
	if begun := w.underWay[group]; len(begun) > 0 {
		w.freed, w.underWay[group] = append(w.freed, slot{group, begun[0]}), begun[1:]
	}
}

// close is for the canaries, which all else has waited for.
func (w *waves) close() { w.first = len(w.list) }
