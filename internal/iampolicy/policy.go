// Package iampolicy reads and compares IAM policies, as far as a plan needs to.
package iampolicy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Statement is one of a policy.
type Statement struct {
	Effect      string
	Action      OneOrMany
	Resource    OneOrMany
	NotAction   OneOrMany       `json:",omitempty"`
	NotResource OneOrMany       `json:",omitempty"`
	Condition   json.RawMessage `json:",omitempty"`
}

// OneOrMany is a list that IAM also lets one write as a single item.
type OneOrMany []string

// UnmarshalJSON implements json.Unmarshaler.
func (list *OneOrMany) UnmarshalJSON(raw []byte) error {
	return json.Unmarshal(asList(raw), (*[]string)(list))
}

func asList(raw []byte) []byte {
	if bytes.HasPrefix(bytes.TrimSpace(raw), []byte("[")) {
		return raw
	}
	return slices.Concat([]byte("["), raw, []byte("]"))
}

// Matches compares as IAM does, with * and ? as wildcards.
func (list OneOrMany) Matches(text string) bool {
	wildcards := strings.NewReplacer(`\*`, ".*", `\?`, ".")
	return slices.ContainsFunc(list, func(pattern string) bool {
		matched, _ := regexp.MatchString("(?i)^"+wildcards.Replace(regexp.QuoteMeta(pattern))+"$", text)
		return matched
	})
}

// Read returns the statements of some policies. One that does not exist is empty.
func Read(documents ...[]byte) (all []Statement, err error) {
	for _, document := range model.Where(documents, func(document []byte) bool { return len(document) > 0 }) {
		var policy struct{ Statement json.RawMessage }
		var statements []Statement
		if err = json.Unmarshal(document, &policy); err == nil {
			err = json.Unmarshal(asList(policy.Statement), &statements)
		}
		if err != nil {
			return nil, fmt.Errorf("decoding an IAM policy: %w", err)
		}
		all = append(all, statements...)
	}
	return all, nil
}

// Grants is Read for the statements that allow something.
func Grants(documents ...[]byte) ([]Statement, error) {
	all, err := Read(documents...)
	return model.Where(all, Statement.allows), err
}

// Describe has a phrase for each statement, such as "Allow s3:* on *".
func Describe(statements []Statement) (phrases []string) {
	list := func(items, allBut OneOrMany) string {
		if len(allBut) > 0 {
			return "all but " + strings.Join(allBut, ", ")
		}
		return strings.Join(items, ", ")
	}
	for _, s := range statements {
		phrase := s.Effect + " " + list(s.Action, s.NotAction) + " on " + list(s.Resource, s.NotResource)
		if len(s.Condition) > 0 {
			phrase += ", under a condition"
		}
		phrases = append(phrases, phrase)
	}
	return phrases
}

func (s Statement) allows() bool { return s.Effect == "Allow" }

func (s Statement) equal(other Statement) bool { return s.text() == other.text() }

func (s Statement) text() string {
	// Marshal takes the spaces out of a condition.
	text, _ := json.Marshal(s)
	return string(text)
}

// Widens reports whether a role could do anything more if one of its policies went from before to after. others are the rest.
func Widens(before, after, others []Statement) bool {
	isDropped := func(denial Statement) bool { return !denial.allows() && !slices.ContainsFunc(after, denial.equal) }
	today := model.Where(slices.Concat(before, others), Statement.allows)
	isNew := func(grant Statement) bool { return grant.allows() && !grant.isWithin(today) }
	return slices.ContainsFunc(before, isDropped) || slices.ContainsFunc(after, isNew)
}

func (s Statement) isWithin(grants []Statement) bool {
	if len(s.NotAction)+len(s.NotResource) > 0 {
		return slices.ContainsFunc(grants, s.equal)
	}
	grants = model.Where(grants, func(grant Statement) bool {
		return len(grant.Condition) == 0 || Statement{Condition: grant.Condition}.equal(Statement{Condition: s.Condition})
	})
	for _, action := range s.Action {
		for _, resource := range s.Resource {
			if !slices.ContainsFunc(grants, func(grant Statement) bool { return grant.Action.Matches(action) && grant.Resource.Matches(resource) }) {
				return false
			}
		}
	}
	return true
}
