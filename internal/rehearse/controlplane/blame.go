package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Refusal is a setting with which a program does not start.
type Refusal struct {
	Program string
	Source
	// Complaint is in the program's own words.
	Complaint string
}

// Findings are what starting some programs has shown.
type Findings struct {
	Refusals []Refusal
	// Notes say what was left out.
	Notes []string
	// Dropped has the fields of spec.kubeAPIServer without which the API server was started.
	Dropped []string
}

func (f *Findings) note(format string, args ...any) {
	f.Notes = append(f.Notes, fmt.Sprintf(format, args...))
}

// startAnyway starts a program without the settings that it refuses, so that the rehearsal can go on. It blames a setting
// only if leaving it out ends the complaint, and returns the settings that are left.
func (p *Plane) startAnyway(ctx context.Context, l launch, config Config, found *Findings) (*process, []setting, error) {
	settings := l.settings
	started, err := p.try(ctx, l, settings)
	for {
		refusal, isRefusal := errors.AsType[refusalError](err)
		if !isRefusal {
			return started, settings, err
		}
		blamed := false
		for _, suspect := range suspects(l.Name, config, settings, refusal) {
			others := slices.Delete(slices.Clone(settings), suspect, suspect+1)
			started, err = p.try(ctx, l, others)
			if next, isRefused := errors.AsType[refusalError](err); !isRefused || next.complaint != refusal.complaint {
				found.Refusals = append(found.Refusals, Refusal{l.Name, config.source(l.Name, settings[suspect]), refusal.complaint})
				settings, blamed = others, true
				break
			}
		}
		if !blamed {
			// If it does not start with none of the settings either, the fault is this machine's.
			found.Refusals = append(found.Refusals, Refusal{l.Name, Source{Field: sections[l.Name]}, refusal.complaint})
			l.settings = nil
			started, err = p.mustStart(ctx, l)
			return started, nil, err
		}
	}
}

var word = regexp.MustCompile(`[\w./-]{4,}`)

// suspects returns the indexes of the settings that the complaint mentions, or that the user wrote. The likeliest is first.
func suspects(program string, config Config, settings []setting, refusal refusalError) (indexes []int) {
	// Each try would take as long again.
	if refusal.hung {
		return nil
	}
	simple := strings.NewReplacer("-", "", " ", "", "_", "")
	said := simple.Replace(strings.ToLower(refusal.complaint))
	isMentioned := func(text string) bool {
		return len(text) > 3 && strings.Contains(said, simple.Replace(strings.ToLower(text)))
	}
	scores := make([]int, len(settings))
	for i, s := range settings {
		if isMentioned(s.flag) || isMentioned(s.field) {
			scores[i] += 4
		}
		// A program may know --leader-elect-resource-lock as resourceLock.
		if words := strings.Split(s.flag, "-"); len(words) > 2 && isMentioned(strings.Join(words[len(words)-2:], "")) {
			scores[i] += 2
		}
		if slices.ContainsFunc(word.FindAllString(fmt.Sprint(s.values, s.content), -1), isMentioned) {
			scores[i] += 2
		}
		if config.source(program, s).Written {
			scores[i]++
		}
		if scores[i] > 0 {
			indexes = append(indexes, i)
		}
	}
	slices.SortStableFunc(indexes, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	return indexes
}
