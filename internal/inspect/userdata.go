package inspect

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

var partName = regexp.MustCompile(`filename="([^"]+)"`)

// UserDataEdits names the parts of a group's additionalUserData that go, come or change. No nodeupconfig has them, and they may be secret.
func UserDataEdits(groups []model.GroupView, future Config) (edits []SettingChange) {
	for _, group := range groups {
		next := future.Groups[group.Name].UserData
		if len(next) == 0 || group.Goal.Held {
			continue
		}
		before, after := additionalParts(group.Template.UserData), additionalParts(next)
		if from, to := namesBeyond(before, after), namesBeyond(after, before); from+to != "" {
			edits = append(edits, SettingChange{Name: "additionalUserData", Cause: ByEdit, From: from, To: to, List: true, Groups: []string{group.Name}})
		}
	}
	return edits
}

// additionalParts goes by the boundary that kops always writes.
func additionalParts(userData []byte) []string {
	return model.Where(strings.Split(string(userData), "--MIMEBOUNDARY"), func(part string) bool {
		name := partName.FindStringSubmatch(part)
		return name != nil && name[1] != "nodeup.sh"
	})
}

func namesBeyond(parts, others []string) string {
	var names []string
	for _, part := range parts {
		if !slices.Contains(others, part) {
			names = append(names, partName.FindStringSubmatch(part)[1])
		}
	}
	return strings.Join(names, ", ")
}
