package checks

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/redact"
)

// mirror is a file repository or an image registry that the spec names.
type mirror struct {
	// prefix starts the name of everything in it.
	prefix string
	noun   string
	has    func(string) (inspect.Presence, error)
	// wants lists what a configuration takes from anywhere.
	wants func(inspect.Config) []string
}

func mirrorFiles(facts Facts, hop model.Hop) (Finding, error) {
	spec, err := facts.Spec()
	repository := ptr.Deref(ptr.Deref(spec.Cluster.Assets, v1alpha2.AssetsSpec{}).FileRepository, "")
	if err != nil || repository == "" {
		return found(Pass, "the spec names no file repository"), err
	}
	used, err := architectures(facts, hop)
	if err != nil {
		return Finding{}, err
	}
	return mirror{prefix: repository, noun: "file", has: facts.HasFile, wants: func(config inspect.Config) (files []string) {
		for _, group := range facts.Cluster.KubeletGroups() {
			for architecture, locations := range config.Groups[group.Name].Files {
				if used[architecture] && hop.Replaces(group) {
					files = append(files, locations...)
				}
			}
		}
		return files
	}}.judge(facts, hop)
}

func mirrorImages(facts Facts, hop model.Hop) (Finding, error) {
	spec, err := facts.Spec()
	assets := ptr.Deref(spec.Cluster.Assets, v1alpha2.AssetsSpec{})
	registry := cmp.Or(ptr.Deref(assets.ContainerRegistry, ""), ptr.Deref(assets.ContainerProxy, ""))
	if err != nil || registry == "" {
		return found(Pass, "the spec names no image registry"), err
	}
	return mirror{prefix: registry, noun: "image", has: facts.HasImage, wants: inspect.Config.Images}.judge(facts, hop)
}

func (m mirror) namesIn(config inspect.Config) []string {
	names := slices.DeleteFunc(m.wants(config), func(name string) bool { return !strings.HasPrefix(name, strings.TrimSuffix(m.prefix, "/")+"/") })
	slices.Sort(names)
	return slices.Compact(names)
}

func (m mirror) judge(facts Facts, hop model.Hop) (Finding, error) {
	future, errFuture := facts.future(hop)
	published, errPublished := facts.Published()
	if err := cmp.Or(errFuture, errPublished); err != nil {
		return Finding{}, err
	}
	wanted, inUse := m.namesIn(future), m.namesIn(published)
	answers, err := m.askAll(wanted)
	if err != nil {
		return Finding{}, err
	}
	if !slices.ContainsFunc(answers, func(p inspect.Presence) bool { return p != inspect.Present }) {
		return found(Pass, "the mirror has all %s", model.Count(len(wanted), m.noun)), nil
	}

	// A mirror may show us less than it shows the nodes. What they run today is in it, so that tells the two apart.
	controls, err := m.askAll(inUse)
	if err != nil {
		return Finding{}, err
	}
	seen := slices.Contains(slices.Concat(controls, answers), inspect.Present)
	if !seen && (len(inUse) > 0 || slices.Contains(answers, inspect.Refused)) {
		return found(Unknown, "this machine cannot see any %s in %s", m.noun, redact.URL(m.prefix)).
			withFix("Run from where the nodes' mirror can be read, or check it against `kops get assets` by hand."), nil
	}
	fix := "Copy them there: on a copy of the spec that has version " + hop.Version.String() + ", run `kops get assets --copy`."
	var missing problems
	for i, name := range wanted {
		if answers[i] != inspect.Present {
			missing.add(Fail, fix, "the mirror lacks the %s %s", m.noun, redact.URL(name))
		}
	}
	return missing.or(""), nil
}

func (m mirror) askAll(names []string) ([]inspect.Presence, error) {
	answers := make([]inspect.Presence, len(names))
	var asking errgroup.Group
	asking.SetLimit(8)
	for i, name := range names {
		asking.Go(func() (err error) {
			answers[i], err = m.has(name)
			return err
		})
	}
	return answers, asking.Wait()
}
