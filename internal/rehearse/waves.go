package rehearse

import "slices"

// waves sorts replacements by how many had to come before each. The engine itself begins one whenever it has room.
type waves struct {
	list []Wave
	// first is the earliest wave that is still open.
	first int
	of    map[string]int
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
	if w.of == nil {
		w.of = map[string]int{}
	}
	if wave == len(w.list) {
		w.list = append(w.list, Wave{})
	}
	w.of[node], w.list[wave].Nodes = wave, append(w.list[wave].Nodes, node)
	if !slices.Contains(w.list[wave].Groups, group) {
		w.list[wave].Groups = append(w.list[wave].Groups, group)
	}
}

func (w *waves) finish(group, node string) {
	if wave, hasBegun := w.of[node]; hasBegun {
		w.freed = append(w.freed, slot{group, wave})
	}
}

// close is for the canaries, which all else has waited for.
func (w *waves) close() { w.first = len(w.list) }
