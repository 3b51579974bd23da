package verdict

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/redact"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
)

// documents are the fields that hold a whole file. The plan's settings show what changes in those that nodes boot from.
var documents = []string{"Contents", "content", "etag", "version_id", "UserData", "user_data", "RolePolicyDocument", "assume_role_policy"}

// PolicyFields hold an IAM policy. Their values are its actions.
var PolicyFields = []string{"PolicyDocument", "policy"}

var (
	iamAction   = regexp.MustCompile(`"([a-z0-9-]+:[A-Za-z0-9*?]+)"( *:)?`)
	everyAction = regexp.MustCompile(`"Action"\s*:\s*\[?\s*"\*"`)
)

// ActionsIn finds those in a policy, or in some of its lines.
func ActionsIn(policy string) (actions []string) {
	for _, match := range iamAction.FindAllStringSubmatch(policy, -1) {
		// The key of a condition is spelled like an action.
		if match[2] == "" {
			actions = append(actions, match[1])
		}
	}
	if everyAction.MatchString(policy) {
		actions = append(actions, "*")
	}
	slices.Sort(actions)
	return slices.Compact(actions)
}

// ofANewGroup is what is shown of one.
var ofANewGroup = []string{"image", "machineType", "rootVolume.size", "minSize", "maxSize", "mixedInstancesPolicy.instances", "associatePublicIP"}

// values weighs each field that changes, and leaves out those that say nothing to a reader.
func (r Resource) values(rules []rule, hazards []hazard) (values []model.Value) {
	for _, path := range slices.Sorted(maps.Keys(r.Fields)) {
		field := r.Fields[path]
		weight := r.weigh(path, rules, hazards)
		isSilent := isUnder(path, documents...) || field.Opaque
		switch {
		case weight == model.Hazardous:
		case !field.Changes():
			continue
		case weight == model.Incidental && (isSilent || !r.showsIncidental(path)):
			continue
		}
		values = append(values, field.value(path, weight))
	}
	for _, h := range hazards {
		if _, isField := r.Fields[h.field]; !isField {
			values = append(values, model.Value{Field: h.field, Weight: model.Hazardous})
		}
	}
	return values
}

// showsIncidental is false for a creation, every field of which is new.
func (r Resource) showsIncidental(path string) bool {
	return r.Action == "update" || isUnder(path, PolicyFields...)
}

func (r Resource) weigh(path string, rules []rule, hazards []hazard) model.Weight {
	allows := func(rule rule) bool { return rule.allows(path, r.Fields[path]) }
	switch {
	case slices.ContainsFunc(hazards, func(h hazard) bool { return h.field == path }):
		return model.Hazardous
	case r.Action == "create" && slices.Contains(ofANewGroup, path):
		return model.Edit
	case r.Action != "update":
		return model.Incidental
	case !slices.ContainsFunc(rules, allows):
		return model.Unusual
	case IsSpecName(path):
		return model.Edit
	}
	return model.Incidental
}

func (f Field) value(path string, weight model.Weight) model.Value {
	value := model.Value{Field: path, Weight: weight, List: max(len(f.Before), len(f.After)) > 1 || isUnder(path, PolicyFields...)}
	before, after := f.Lost(), f.Gained()
	isDocument := isUnder(path, documents...)
	if !isDocument {
		value.From, value.To = f.text(path, before), f.text(path, after)
	}
	if weight != model.Incidental && (isDocument || f.Document != "" || strings.Contains(value.To, specdiff.Hidden)) {
		value.Digest = model.DigestOf(f.Document + strings.Join(f.After, "\n"))
	}
	switch {
	case isDocument:
	case f.Opaque && len(f.After) == 0 && len(f.Before) > 0:
		value.To = "(known later)"
	// terraform does not tell false from unset.
	case value.From == "true":
		value.To = "false"
	case value.To == "true" && value.From == "":
		value.From = "false"
	}
	return value
}

func (f Field) text(path string, values []string) string {
	// What the spec's own fields hold is no secret, although they are named for tokens and keys.
	if IsSpecName(path) {
		path = ""
	}
	isSecret := func(value string) bool { return f.Secret || redact.IsSecretSetting(path, value) || hasSecretKey(value) }
	shown := slices.Clone(values)
	for i, value := range shown {
		if isSecret(value) {
			shown[i] = specdiff.Hidden
		}
	}
	return strings.Join(slices.Compact(shown), ", ")
}

// hasSecretKey is for one of kops's tags, which it prints as "key: value".
func hasSecretKey(item string) bool {
	key, value, isPair := strings.Cut(item, ": ")
	return isPair && redact.IsSecretSetting(key, value)
}
