package roller

import (
	"bytes"
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller/live"
)

// Settings is a rollingUpdate section of a kops spec. What the user did not set is nil.
type Settings struct {
	DrainAndTerminate *bool               `json:"drainAndTerminate"`
	MaxSurge          *intstr.IntOrString `json:"maxSurge"`
	MaxUnavailable    *intstr.IntOrString `json:"maxUnavailable"`
}

// ForbidsSurge reports whether the user has set maxSurge to zero.
func (s Settings) ForbidsSurge() bool {
	surge, err := scaled("maxSurge", s.MaxSurge, 1, true)
	return s.MaxSurge != nil && err == nil && surge == 0
}

// ReadSettings returns the settings of each group, by name, with the cluster's standing in for those that it lacks.
func ReadSettings(cluster model.Cluster) (map[string]Settings, error) {
	var shared Settings
	own := map[string]Settings{}
	for i, raw := range bytes.Split(cluster.Spec, []byte("\n---\n")) {
		var document struct {
			Kind     string
			Metadata struct{ Name string }
			Spec     struct{ RollingUpdate Settings }
		}
		if err := yaml.Unmarshal(raw, &document); err != nil {
			return nil, fmt.Errorf("reading rollingUpdate in document %d of the spec: %w", i+1, err)
		}
		if document.Kind == "Cluster" {
			shared = document.Spec.RollingUpdate
		} else {
			own[document.Metadata.Name] = document.Spec.RollingUpdate
		}
	}
	settings := map[string]Settings{}
	for _, group := range cluster.Groups {
		s := own[group.Name]
		settings[group.Name] = Settings{
			DrainAndTerminate: cmp.Or(s.DrainAndTerminate, shared.DrainAndTerminate),
			MaxSurge:          cmp.Or(s.MaxSurge, shared.MaxSurge),
			MaxUnavailable:    cmp.Or(s.MaxUnavailable, shared.MaxUnavailable),
		}
	}
	return settings, nil
}

// Limits say how a group may be rolled.
type Limits struct {
	// Surge is how many of its instances may be detached at once.
	Surge int
	// Unavailable is how far it may fall below its size. It is zero unless the user has forbidden surging.
	Unavailable int
	// InPlace has its instances drained while they are members, and terminated through the Auto Scaling group.
	InPlace bool
	// LeftToKops is the reason, if there is one, why the roller cannot take it.
	LeftToKops string
}

// LimitsFor works out the limits of a group of the given size.
func LimitsFor(size int, settings Settings, attached live.Attachments) (Limits, error) {
	surge, err := scaled("maxSurge", settings.MaxSurge, size, true)
	if err != nil {
		return Limits{}, err
	}
	unavailable, err := scaled("maxUnavailable", settings.MaxUnavailable, size, false)
	if err != nil {
		return Limits{}, err
	}
	if settings.MaxUnavailable != nil && settings.MaxUnavailable.Type == intstr.String {
		unavailable = max(1, unavailable)
	}

	// A termination hook never sees a detached instance, so as few as possible are detached.
	hooked := len(attached.TerminationHooks) > 0
	limits := Limits{Surge: max(1, size), InPlace: hooked}
	switch {
	case settings.ForbidsSurge():
		limits = Limits{Unavailable: max(1, unavailable), InPlace: true}
	case settings.MaxSurge != nil:
		limits.Surge = surge
	case hooked:
		limits.Surge = 1
	case settings.MaxUnavailable != nil:
		// That is how many kops would replace at once, with its default surge.
		limits.Surge = 1 + unavailable
	case attached.ClassicBalancers || len(attached.TargetGroups) > 0:
		// Detaching takes an instance out of the group's load balancers before its replacement is in.
		limits.Surge = max(1, size/4)
	}

	if settings.DrainAndTerminate != nil && !*settings.DrainAndTerminate {
		limits.LeftToKops = "its rollingUpdate.drainAndTerminate is false"
	} else if limits.InPlace && attached.ClassicBalancers {
		limits.LeftToKops = "its instances must leave a classic load balancer without being detached"
	}
	return limits, nil
}

func scaled(field string, value *intstr.IntOrString, size int, roundUp bool) (int, error) {
	if value == nil {
		return 0, nil
	}
	n, err := intstr.GetScaledValueFromIntOrPercent(value, max(1, size), roundUp)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("rollingUpdate.%s is %.40q, which is neither a count nor a percentage", field, value)
	}
	return n, nil
}
