package upgrade

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// route is what a path is worked out from.
type route struct {
	// from is the oldest API server, and oldestWorker the oldest kubelet elsewhere.
	from, oldestWorker model.Version
	target             model.Target
	via                []model.Version
	rollEveryMinor     bool
	// recommended is called only if a patch is missing.
	recommended func() ([]model.Version, error)
}

// hops takes the control plane through every minor, and rolls the workers only where the next hop would leave
// them too far behind. A downgrade gives one hop, for the checks to refuse.
func (r route) hops() ([]model.Hop, error) {
	versions, err := r.versions()
	if err != nil {
		return nil, err
	}
	hops := make([]model.Hop, len(versions))
	workers := r.oldestWorker
	for i, version := range versions {
		rolls := r.rollEveryMinor || i == len(versions)-1 || versions[i+1].Minor-workers.Minor > model.MaxKubeletLag
		hops[i] = model.Hop{Version: version, RollsWorkers: rolls}
		if rolls {
			workers = version
		}
	}
	return hops, nil
}

func (r route) versions() ([]model.Version, error) {
	known := map[int]model.Version{}
	for _, version := range r.via {
		if other, twice := known[version.Minor]; twice && other != version {
			return nil, fault.New(fault.Usage, "--via names both %s and %s", other, version).WithFix("Name one patch for each minor.")
		}
		if version.Minor >= r.target.Minor && !r.target.Admits(version) {
			return nil, fault.New(fault.Usage, "--via %s is not on the way to %s", version, r.target).WithFix("Name only versions below the target's minor.")
		}
		known[version.Minor] = version
	}
	if r.target.HasPatch {
		known[r.target.Minor] = r.target.Version
	}

	var minors []int
	for minor := min(r.from.Minor+1, r.target.Minor); minor <= r.target.Minor; minor++ {
		minors = append(minors, minor)
	}
	isMissing := func(minor int) bool { return known[minor].IsZero() }
	reason := "the cluster's channel lists none"
	if slices.ContainsFunc(minors, isMissing) {
		recommended, err := r.recommended()
		if err != nil {
			reason = err.Error()
		}
		for _, version := range recommended {
			if isMissing(version.Minor) {
				known[version.Minor] = version
			}
		}
	}

	var versions []model.Version
	var missing []int
	for _, minor := range minors {
		versions = append(versions, known[minor])
		if isMissing(minor) {
			missing = append(missing, minor)
		}
	}
	if len(missing) > 0 {
		return nil, r.askForPatches(missing, reason)
	}
	return versions, nil
}

func (r route) askForPatches(minors []int, reason string) error {
	if last := minors[len(minors)-1]; len(minors) > 8 {
		return fault.New(fault.Usage, "the path from %s to %s needs patches of 1.%d to 1.%d: %s", r.from, r.target, minors[0], last, reason).
			WithFix("Check --to.")
	}
	var series, via, flags []string
	for _, minor := range minors {
		name := fmt.Sprintf("1.%d", minor)
		series = append(series, name)
		if minor == r.target.Minor {
			flags = append(flags, "--to "+name+".PATCH")
		} else {
			via = append(via, name+".PATCH")
		}
	}
	if len(via) > 0 {
		flags = append(flags, "--via "+strings.Join(via, ","))
	}
	return fault.New(fault.Usage, "the path from %s to %s needs a patch version of %s: %s", r.from, r.target, strings.Join(series, " and "), reason).
		WithFix("Name what is missing: %s", strings.Join(flags, " "))
}
