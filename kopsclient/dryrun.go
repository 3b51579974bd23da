package kopsclient

import (
	"errors"
	"fmt"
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

// publishedFiles are the types of task that write a file to S3. Before kops 1.36 there was only the first.
var publishedFiles = []string{"ManagedFile", "AddonManifest", "BootstrapChannel"}

// entry is a change, with the two sides of the diff of its contents.
type entry struct {
	model.Change
	removed, added strings.Builder
	fields         map[string]verdict.Field
}

// parseDryRun reads the report of `kops update cluster`, which has no machine-readable form.
// What it does not understand it refuses, so that a new wording can never hide a deletion.
func parseDryRun(report string) (model.Changes, error) {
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
	changes := make(model.Changes, len(entries))
	for i, entry := range entries {
		changes[i] = entry.judged()
	}
	return changes, nil
}

// addDetail takes "Field<tab>value", or a further line of a diff, in which the field is blank.
func (e *entry) addDetail(detail string) {
	field, value, _ := strings.Cut(detail, "\t")
	field = strings.TrimSpace(field)
	if field != "" && e.Action == "update" {
		e.Fields, e.fields[field] = append(e.Fields, field), parseField(value)
	}
	if len(e.Fields) == 0 || e.Fields[len(e.Fields)-1] != "Contents" {
		return
	}
	if text, ok := strings.CutPrefix(value, "- "); ok {
		e.removed.WriteString(text + "\n")
	} else if text, ok := strings.CutPrefix(value, "+ "); ok {
		e.added.WriteString(text + "\n")
	}
}

// parseField reads " [a, b] -> [a]", where each side is a list, a map, or one value. Anything else is a diff.
func parseField(description string) verdict.Field {
	before, after, found := strings.Cut(description, " -> ")
	items := func(side string) []string {
		values := strings.Split(strings.Trim(side, " []{}"), ", ")
		// Tags come in no fixed order, and one with an empty value ends in a space unless it is the last.
		for i, value := range values {
			values[i] = strings.TrimSpace(value)
		}
		return model.Where(slices.Sorted(slices.Values(values)), func(value string) bool { return value != "" && value != "<nil>" })
	}
	field := verdict.Field{Before: items(before), After: items(after)}
	// kops lists only what changes, and does not print every difference.
	field.Opaque = !found || !field.Changes()
	return field
}

func (e *entry) judged() model.Change {
	if e.Kind == model.Deferred {
		return e.Change
	}
	taskType, name, _ := strings.Cut(e.Address, "/")
	// A target group that was attached by hand shows here, and stays: its removal is among the deferred deletions.
	if groups, listed := e.fields["TargetGroups"]; listed && !groups.Opaque && len(groups.Before)-len(groups.Lost()) == len(groups.After) {
		e.fields["TargetGroups"] = verdict.Field{}
	}
	change := verdict.Judge(e.Change, verdict.Resource{Type: taskType, Name: name, Action: e.Action, Fields: e.fields})
	if slices.Contains(publishedFiles, taskType) && change.Kind == model.Routine &&
		(e.Action == "create" || !model.SameButForBookkeeping(e.removed.String(), e.added.String())) {
		change.Kind = model.Content
	}
	return change
}
