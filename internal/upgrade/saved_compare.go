package upgrade

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// compare refuses a new run that would do anything else than the saved plan says, and notes how in its plan.
func (saved *SavedPlan) compare(now *Plan) error {
	// The run has guards of its own, and a cluster that cannot be seen has its findings.
	if saved == nil || now.Resumes {
		return nil
	}
	if err := now.Checks.Err(); err != nil && now.saved.Rendered == nil {
		return err
	}
	now.Differences = slices.Concat(saved.ofProgram(now), saved.ofChanges(now), saved.ofRender(now))
	if len(now.Differences) == 0 && !now.NothingToDo {
		now.Differences = saved.ofGroups(now)
	}
	if len(now.Differences) == 0 {
		return nil
	}
	fix := "Undo that, or make a new plan and have it approved."
	if len(saved.Plan.SpecFiles) > 0 {
		fix = "The plan was made with " + strings.Join(saved.Plan.SpecFiles, ", ") + ": put those into the state store with `kops replace -f`. Otherwise make a new plan."
	}
	// With nothing to do, it is the spec that lacks what was planned.
	now.NothingToDo = false
	return fault.New(fault.Blocked, "what would be published is not what the saved plan says: %s", model.Brief(now.Differences)).WithFix("%s", fix)
}

func (saved *SavedPlan) ofProgram(now *Plan) (differences []string) {
	was := saved.Plan
	if was.KopsVersion != now.KopsVersion {
		differences = append(differences, fmt.Sprintf("it was made with kops %s, and this is kops %s", was.KopsVersion, now.KopsVersion))
	}
	if !now.NothingToDo && (was.From != now.From || !slices.Equal(was.Hops, now.Hops)) {
		differences = append(differences, fmt.Sprintf("it begins at %s, and the cluster's nodes call for another path, from %s", was.From, now.From))
	}
	return differences
}

// ofChanges names those that the saved plan has not shown. One that is no longer needed is no difference.
func (saved *SavedPlan) ofChanges(now *Plan) (differences []string) {
	for _, change := range now.Changes.Beyond(saved.Plan.Changes.Seals()) {
		planned := "nothing"
		if i := slices.IndexFunc(saved.Plan.Changes, func(c model.Change) bool { return c.Address == change.Address }); i >= 0 {
			planned = cmp.Or(saved.Plan.Changes[i].Details(), "no more than that")
		}
		differences = append(differences, fmt.Sprintf("it would %s, where the plan has %s", change, planned))
	}
	return differences
}

// ofGroups finds what the same spec would do to a cluster that others have changed: a group that was to stay as it is, and would not.
func (saved *SavedPlan) ofGroups(now *Plan) (differences []string) {
	if saved.Plan.NothingToDo {
		return []string{"the plan has nothing to do, and the cluster has something pending now"}
	}
	for _, group := range now.Groups {
		i := slices.IndexFunc(saved.Plan.Groups, func(g GroupPlan) bool { return g.Name == group.Name })
		isPending := func(c model.Change) bool { return c.IsOf(group.view.Group) && c.ChangesWhatBoots() }
		switch {
		case i < 0, slices.ContainsFunc(saved.Plan.Changes, isPending), saved.Plan.Groups[i].Replacements > 0:
		case slices.ContainsFunc(now.Changes, isPending):
			differences = append(differences, "it would change what "+group.Name+" launches, which the plan leaves alone")
		// Nodes age.
		case group.Replacements > 0 && saved.Options.MaxAge.Duration == 0:
			differences = append(differences, "it would replace nodes of "+group.Name+", where the plan replaces none")
		}
	}
	return differences
}

// ofRender goes by digests, and explains them by the settings and images where it can.
func (saved *SavedPlan) ofRender(now *Plan) (differences []string) {
	all := maps.Clone(now.saved.Rendered)
	if all == nil {
		all = map[string]string{}
	}
	maps.Copy(all, saved.Rendered)
	addresses := model.Where(inspect.SortedKeys(all), func(address string) bool { return saved.Rendered[address] != now.saved.Rendered[address] })
	if len(addresses) == 0 {
		return nil
	}
	for _, name := range inspect.SortedKeys(saved.Images) {
		if planned, image := saved.Images[name], now.saved.Images[name]; planned != image {
			differences = append(differences, fmt.Sprintf("%s would have the image %s, where the plan has %s", name, cmp.Or(image, "of no group"), planned))
		}
	}
	for _, setting := range settingsBeyond(now.Settings, saved.Plan.Settings) {
		differences = append(differences, "it would also set "+setting)
	}
	for _, setting := range settingsBeyond(saved.Plan.Settings, now.Settings) {
		differences = append(differences, "it would not set "+setting)
	}
	for _, address := range addresses {
		differences = append(differences, "kops renders "+address+" differently")
	}
	return differences
}

func settingsBeyond(settings, others []inspect.SettingChange) (texts []string) {
	for _, setting := range settings {
		if !slices.ContainsFunc(others, func(other inspect.SettingChange) bool { return other.String() == setting.String() }) {
			texts = append(texts, setting.String())
		}
	}
	return texts
}
