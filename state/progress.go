package state

import (
	"maps"
	"slices"
	"time"
)

// Progress is what a run was last seen doing. Its last seconds may be lost, so nothing that keeps a promise rests on it.
type Progress struct {
	Activity      string    `json:"activity,omitempty"`
	ActivitySince time.Time `json:"activitySince,omitzero"`
	Rolls         []Roll    `json:"rolls,omitempty"`
	// Replacements are the latest ones.
	Replacements []Replacement `json:"replacements,omitempty"`
	// Paces has an entry for each step that replaces instances, over all hops.
	Paces []Pace `json:"paces,omitempty"`
	// ServerTimes and WorkerTimes say what fits before a deadline.
	ServerTimes Times `json:"serverTimes,omitzero"`
	WorkerTimes Times `json:"workerTimes,omitzero"`
	// Baked is how long each first wave has been watched with the gates open, by hop and kind.
	Baked map[string]Duration `json:"baked,omitempty"`
}

// Times has how long the latest new instances took to boot, and the latest old ones to drain.
type Times struct {
	Boots  []Duration `json:"boots,omitempty"`
	Drains []Duration `json:"drains,omitempty"`
}

func (t Times) clone() Times {
	return Times{Boots: slices.Clone(t.Boots), Drains: slices.Clone(t.Drains)}
}

// Roll counts the instances of one group that one step replaces.
type Roll struct {
	Hop      string `json:"hop"`
	Step     string `json:"step"`
	Group    string `json:"group"`
	Total    int    `json:"total"`
	Replaced int    `json:"replaced"`
}

// Replacement is the drain and termination of one instance, timed to the nearest look. EndedAt is zero while it is under way.
type Replacement struct {
	Hop      string    `json:"hop"`
	Group    string    `json:"group"`
	Instance string    `json:"instance"`
	Node     string    `json:"node,omitempty"`
	BeganAt  time.Time `json:"beganAt"`
	EndedAt  time.Time `json:"endedAt,omitzero"`
}

// Pace is how fast a step replaces instances.
type Pace struct {
	Step string `json:"step"`
	// Planned is the plan's count of instances, and Allowance its time for each.
	Planned   int      `json:"planned"`
	Allowance Duration `json:"allowance"`
	// Measured instances were replaced in Spent. The time after the last of them is not counted yet.
	Measured int      `json:"measured,omitempty"`
	Spent    Duration `json:"spent,omitzero"`
}

const maxReplacements = 1000

// AddReplacement appends to the replacements, and drops the oldest when they are full.
func (p *Progress) AddReplacement(replacement Replacement) {
	p.Replacements = append(p.Replacements, replacement)
	p.Replacements = p.Replacements[max(0, len(p.Replacements)-maxReplacements):]
}

// SetActivity says what is going on. Its clock runs on for as long as the text is the same.
func (p *Progress) SetActivity(activity string) {
	activity = clip(activity, maxMessageBytes)
	if activity == "" {
		p.Activity, p.ActivitySince = "", time.Time{}
	} else if activity != p.Activity {
		p.Activity, p.ActivitySince = activity, time.Now().UTC()
	}
}

func (p Progress) clone() Progress {
	p.Rolls, p.Replacements, p.Paces = slices.Clone(p.Rolls), slices.Clone(p.Replacements), slices.Clone(p.Paces)
	p.ServerTimes, p.WorkerTimes, p.Baked = p.ServerTimes.clone(), p.WorkerTimes.clone(), maps.Clone(p.Baked)
	return p
}
