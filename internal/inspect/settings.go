package inspect

import (
	"cmp"
	"maps"
	"regexp"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
)

// Cause says why a setting changes.
type Cause string

// The causes, the least expected first.
const (
	ByEdit    Cause = "edit"
	ByKops    Cause = "kops"
	ByVersion Cause = "version"
)

// Causes lists them in that order.
var Causes = []Cause{ByEdit, ByKops, ByVersion}

// SettingChange is one difference between what nodes run and what they will run. Its JSON form is a promise to other programs.
type SettingChange struct {
	Name  string `json:"name"`
	Cause Cause  `json:"cause"`
	// From and To are empty where the setting comes or goes. Of a list, they have only the items that go and come.
	From string `json:"from"`
	To   string `json:"to"`
	List bool   `json:"list,omitempty"`
	// Groups is set if it is not the whole cluster's.
	Groups []string `json:"groups,omitempty"`
}

// NewSettingChange hides both values if either may be secret.
func NewSettingChange(name string, from, to specdiff.Setting, cause Cause) SettingChange {
	from.Secret = from.Secret || to.Secret
	to.Secret = from.Secret
	isList := from.IsList || to.IsList
	if isList {
		from, to = from.Without(to), to.Without(from)
	}
	return SettingChange{Name: name, Cause: cause, From: from.String(), To: to.String(), List: isList}
}

// Values says how it changes.
func (c SettingChange) Values() string {
	switch {
	case c.From == specdiff.Hidden && c.To == specdiff.Hidden:
		return "changes " + specdiff.Hidden
	case !c.List:
		return cmp.Or(c.From, "unset") + " → " + cmp.Or(c.To, "unset")
	case c.From == "":
		return "gains " + c.To
	case c.To == "":
		return "loses " + c.From
	}
	return "loses " + c.From + "; gains " + c.To
}

func (c SettingChange) String() string {
	if len(c.Groups) == 0 {
		return c.Name + ": " + c.Values()
	}
	return c.Name + ": " + c.Values() + " (in " + model.Brief(c.Groups) + ")"
}

// SpecSettings reads a cluster's or a group's spec.
func SpecSettings(document []byte) (specdiff.Settings, error) {
	all, err := specdiff.Read(document)
	settings := specdiff.Settings{}
	for path, setting := range all {
		if name, inSpec := strings.CutPrefix(path, "spec."); inSpec {
			settings[name] = setting
		}
	}
	return settings, err
}

// ofNodes matches the sections of a spec that nodes get through their nodeupconfig.
var ofNodes = regexp.MustCompile(`^(kubelet|masterKubelet|kubeProxy|kubeAPIServer|kubeControllerManager|kubeScheduler|containerd|hooks|fileAssets|packages|sysctlParameters)\b`)

// ClusterSettings reads from a completed spec what no nodeupconfig has. It adds "networking", which names the provider.
func ClusterSettings(completed []byte) (specdiff.Settings, error) {
	settings, err := SpecSettings(completed)
	maps.DeleteFunc(settings, func(path string, _ specdiff.Setting) bool { return ofNodes.MatchString(path) })
	for _, path := range SortedKeys(settings) {
		if section, isOfProvider := strings.CutPrefix(path, "networking."); isOfProvider {
			provider, _, _ := strings.Cut(section, ".")
			settings["networking"] = specdiff.Setting{Values: []string{provider}}
		}
	}
	return settings, err
}

var (
	// notASetting matches the downloads, which follow from versions, and the addresses that only a direct update looks up.
	notASetting = regexp.MustCompile(`^(Assets|Images|WarmPoolImages|warmPoolImages|ApiserverAdditionalIPs|Networking)\b`)
	// specNames turns a nodeupconfig's paths into those of the spec.
	specNames   = strings.NewReplacer("APIServerConfig.API.", "api.", "APIServerConfig.", "", "ControlPlaneConfig.", "", "KubeletConfig.", "kubelet.", "containerdConfig.", "containerd.")
	capitalised = regexp.MustCompile(`^[A-Z][a-z]`)
)

// NodeSettings reads a nodeupconfig.
func NodeSettings(config []byte) (specdiff.Settings, error) {
	all, err := specdiff.Read(config)
	settings := specdiff.Settings{}
	for path, setting := range all {
		if !notASetting.MatchString(path) && setting.String() != "{}" {
			settings[capitalised.ReplaceAllStringFunc(specNames.Replace(path), strings.ToLower)] = setting
		}
	}
	return settings, err
}
