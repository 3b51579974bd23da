package kopsclient

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/verdict"
)

// sections gives, for each heading of a dry run, what the entries under it mean.
var sections = map[string]model.Change{
	"Will create resources:":               {Action: "create", Kind: model.Routine},
	"Will modify resources:":               {Action: "update", Kind: model.Routine},
	"Items will be deleted during update:": {Action: "delete", Kind: model.Destructive},

	"Items will be deleted only when the --prune flag is specified:": {Action: "delete", Kind: model.Deferred},
}

// entry is a change, with the two sides of the diff of its contents.
type entry struct {
	model.Change
	removed, added strings.Builder
	// diffOf is the field that further lines belong to.
	diffOf string
	// disks has the fields as they were read, with those that stay the same.
	disks  map[string]verdict.Field
	fields map[string]verdict.Field
}

// parseDryRun reads the report of `kops update cluster`, which has no machine-readable form.
// What it does not understand it refuses, so that a new wording can never hide a deletion.
func parseDryRun(report string, kops writer) (model.Changes, error) {
	var entries []*entry
	var section model.Change
	complete := false
	for line := range strings.Lines(report) {
		line = strings.TrimRight(line, "\r\n")
		heading, isHeading := sections[line]
		switch {
		case isHeading:
			section = heading
		case line == "No changes need to be applied", line == "Must specify --yes to apply changes":
			complete = true
		case strings.HasPrefix(line, "  \t") && len(entries) > 0:
			entries[len(entries)-1].addDetail(line[3:])
		case strings.HasPrefix(line, "  ") && !strings.HasPrefix(line, "   ") && section.Action != "":
			next := &entry{Change: section, fields: map[string]verdict.Field{}}
			// A deletion is printed as "Type   item", and the others as "Type/name".
			next.Address = strings.TrimSpace(line)
			if section.Action == "delete" {
				kind, item, _ := strings.Cut(next.Address, " ")
				next.Address = kind + "/" + strings.TrimSpace(item)
			}
			entries = append(entries, next)
		case strings.HasSuffix(line, ":") && (strings.HasPrefix(line, "Will ") || strings.HasPrefix(line, "Items ")):
			return nil, fmt.Errorf("kops's dry run has a section that this release does not know: %.100q", line)
		}
	}
	if !complete {
		return nil, errors.New("kops's dry run did not end as expected, so it cannot be checked")
	}
	var changes model.Changes
	for _, entry := range slices.DeleteFunc(slices.Clone(entries), kops.ignores) {
		changes = append(changes, entry.judged(entries))
	}
	return changes, nil
}

// nameAndID is a reference to a task that exists. With no other side to compare it to, its name says more.
var nameAndID = regexp.MustCompile(`(name:\S+) id:[^\s,\]]+`)

// addDetail takes "Field<tab>value", or a further line of a diff, in which the field is blank.
func (e *entry) addDetail(detail string) {
	field, value, _ := strings.Cut(detail, "\t")
	switch field = strings.TrimSpace(field); {
	case field == "":
		e.addDiffLine(value)
	case e.Action == "create":
		maps.Copy(e.fields, parseChange(field, "<nil>", nameAndID.ReplaceAllString(value, "$1")))
	default:
		e.Fields, e.diffOf = append(e.Fields, field), field
		if before, after, found := strings.Cut(value, " -> "); found {
			maps.Copy(e.fields, parseChange(field, before, after))
		} else {
			e.fields[field] = verdict.Field{Opaque: true}
			e.addDiffLine(value)
		}
	}
}

func (e *entry) addDiffLine(line string) {
	if e.diffOf != "Contents" && e.diffOf != policyField && e.diffOf != trustField {
		return
	}
	if text, ok := strings.CutPrefix(line, "- "); ok {
		e.removed.WriteString(text + "\n")
	} else if text, ok := strings.CutPrefix(line, "+ "); ok {
		e.added.WriteString(text + "\n")
	}
}

const policyField, trustField = "PolicyDocument", "RolePolicyDocument"

func (e *entry) task() (taskType, name string) {
	taskType, name, _ = strings.Cut(e.Address, "/")
	return taskType, name
}

// isOfNewGroup holds for a group that is created, and for its launch template, its hooks and its warm pool.
func (e *entry) isOfNewGroup(all []*entry) bool {
	if taskType, _ := e.task(); taskType == "LaunchTemplate" || taskType == "AutoscalingGroup" {
		return true
	}
	group := strings.Join(e.fields["AutoscalingGroup"].After, "")
	return slices.ContainsFunc(all, func(other *entry) bool { return other.Action == "create" && other.Address == "AutoscalingGroup/"+group })
}

func (e *entry) judged(all []*entry) model.Change {
	if e.Kind == model.Deferred {
		return e.Change
	}
	taskType, name := e.task()
	diff := e.removed.String() + e.added.String()
	// kops does not print the document of a policy that it creates.
	if _, changes := e.fields[policyField]; changes || taskType == "IAMRolePolicy" && e.Action == "create" {
		actions := verdict.Field{Before: verdict.ActionsIn(e.removed.String()), After: verdict.ActionsIn(e.added.String())}
		actions.Opaque, actions.Document = !actions.Changes(), diff
		e.fields[policyField] = actions
	}
	if _, changes := e.fields[trustField]; changes && e.Action == "update" {
		e.fields[trustField] = verdict.Field{Opaque: true, Document: diff}
	}
	change := verdict.Judge(e.Change, verdict.Resource{Type: taskType, Name: name, Action: e.Action, Fields: e.fields, OfNewGroup: e.isOfNewGroup(all)})
	if change.IsOfFile() && change.Kind == model.Routine &&
		(e.Action == "create" || !model.SameButForBookkeeping(e.removed.String(), e.added.String())) {
		change.Kind = model.Content
	}
	return change
}
