package publish

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// People and pipelines that run kops or terraform do not honour our lease. So the journal keeps the spec and the
// launch templates as we last left them, and each change begins by comparing them with what is there.

// Changing is what a write of ours may be changing: the launch templates of a model.Phase, or one of these.
type Changing string

// The values that are not a phase.
const (
	Nothing Changing = ""
	Spec    Changing = "spec"
	// AllOfSpec is for an edit of more than the version.
	AllOfSpec Changing = "all-of-spec"
)

// sharedState is what other writers can change.
type sharedState struct {
	cluster   model.Cluster
	templates map[string]state.Template
	// written has the time at which each template's version was created.
	written map[string]time.Time
}

func specAttachment(spec []byte) string { return fmt.Sprintf("spec-%.8x.yaml", sha256.Sum256(spec)) }

func (p *Publisher) readShared(ctx context.Context) (sharedState, error) {
	cluster, err := p.Store.Cluster(ctx)
	if err != nil {
		return sharedState{}, err
	}
	scaling, err := p.Reader.Cloud.ScalingGroups(ctx, cluster.Groups)
	live := sharedState{cluster: cluster, templates: map[string]state.Template{}, written: map[string]time.Time{}}
	for name, group := range scaling {
		live.written[name] = group.Template.Created
		live.templates[name] = state.Template{Revision: group.Template.Revision, ConfigHash: group.Template.ConfigHash}
	}
	return live, err
}

// CheckUnchanged stops the run if anyone else has changed the spec or a launch template.
func (p *Publisher) CheckUnchanged(ctx context.Context, s *orchestrator.Session) error {
	_, err := p.readUnchanged(ctx, s)
	return err
}

func (p *Publisher) readUnchanged(ctx context.Context, s *orchestrator.Session) (sharedState, error) {
	live, err := p.readShared(ctx)
	if err != nil {
		return sharedState{}, err
	}
	differences, err := p.changesByOthers(ctx, s.Run(), live)
	if err != nil || len(differences) == 0 {
		return live, err
	}
	for _, difference := range differences {
		s.Log().Warn(difference)
	}
	return sharedState{}, fault.New(fault.Blocked, "someone else changed the cluster during the run: %s", model.Brief(differences)).
		WithFix("Stop whatever did this. Then undo the change or, to keep it, add --accept-changes.")
}

// specChanges compares the live spec with the one that the run last recorded.
func (p *Publisher) specChanges(ctx context.Context, run *state.Run, live sharedState) ([]specdiff.Difference, error) {
	// Until the first record is made, the spec must be the one that the checks saw.
	spec := p.Cluster.Spec
	switch recorded := run.Expected.Spec; recorded {
	case specAttachment(live.cluster.Spec):
		return nil, nil
	case "":
	default:
		var err error
		if spec, err = p.Journal.Attachment(ctx, run.ID, recorded); err != nil {
			return nil, err
		}
	}
	return specdiff.Compare(spec, live.cluster.Spec)
}

func (p *Publisher) changesByOthers(ctx context.Context, run *state.Run, live sharedState) ([]string, error) {
	fields, err := p.specChanges(ctx, run, live)
	if err != nil {
		return nil, err
	}
	expected := run.Expected
	var differences []string
	for _, field := range fields {
		if changing := Changing(expected.Changing); changing != AllOfSpec && (changing != Spec || !madeByEdit(field, fields)) {
			differences = append(differences, field.String())
		}
	}

	for _, group := range live.cluster.Groups {
		was, known := expected.Templates[group.Name]
		is := live.templates[group.Name]
		// What the first release rendered for the first phase may give a worker's template other tags, but never other user data.
		ours := expected.Changing == string(model.NodesPhase) ||
			expected.Changing == string(model.ControlPlanePhase) && (group.Role != model.Worker || was.ConfigHash == is.ConfigHash)
		// EC2 may show a version that our update wrote only after we have recorded the one before it.
		shownLate := was.ConfigHash == is.ConfigHash && model.IsNewer(is.Revision, was.Revision) && live.written[group.Name].Before(expected.PublishedAt)
		if known && was != is && !ours && !shownLate {
			differences = append(differences, fmt.Sprintf("the launch template of %s went from %q to %q", group.Name, was.Revision, is.Revision))
		}
	}
	return differences, nil
}

// madeByEdit reports whether our `kops edit cluster` can explain one of some differences: besides the version, it writes
// out defaults. If the version is as it was, that edit has not been made, and explains nothing.
func madeByEdit(field specdiff.Difference, all []specdiff.Difference) bool {
	return slices.ContainsFunc(all, isVersion) && (isVersion(field) || strings.HasPrefix(field.Object, "Cluster/") && (field.Added || field.Removed))
}

func isVersion(field specdiff.Difference) bool { return field.Path == "spec.kubernetesVersion" }

// showEdit names what has come with the version, since nothing tells kops's defaults from an edit at the same moment.
func (p *Publisher) showEdit(ctx context.Context, s *orchestrator.Session, live sharedState) error {
	fields, err := p.specChanges(ctx, s.Run(), live)
	var others []string
	for _, field := range slices.DeleteFunc(fields, isVersion) {
		others = append(others, field.String())
	}
	if err != nil || len(others) == 0 {
		return err
	}
	return s.Note("These fields of the spec changed along with its version, and the run applies them too: " + strings.Join(others, "; "))
}

// Expect checks for other writers, records what is there as ours, and notes what we are about to change.
func (p *Publisher) Expect(ctx context.Context, s *orchestrator.Session, changing Changing) (model.Cluster, error) {
	live, err := p.readUnchanged(ctx, s)
	if err == nil && Changing(s.Run().Expected.Changing) == Spec {
		err = p.showEdit(ctx, s, live)
	}
	if err != nil {
		return model.Cluster{}, err
	}
	return live.cluster, p.recordShared(ctx, s, live, string(changing))
}

func (p *Publisher) recordShared(ctx context.Context, s *orchestrator.Session, live sharedState, changing string) error {
	run, name := s.Run(), specAttachment(live.cluster.Spec)
	if name != run.Expected.Spec {
		if err := p.Journal.Attach(ctx, run.ID, name, live.cluster.Spec); err != nil {
			return err
		}
	}
	return s.Record(func(run *state.Run) {
		run.Expected = state.Expected{Spec: name, Templates: live.templates, Changing: changing, PublishedAt: run.Expected.PublishedAt}
	})
}

// AcceptChanges takes what others have changed as the run's own, and keeps a note of it.
func (p *Publisher) AcceptChanges(ctx context.Context, s *orchestrator.Session) error {
	live, err := p.readShared(ctx)
	if err != nil {
		return err
	}
	run := s.Run()
	differences, err := p.changesByOthers(ctx, run, live)
	if err != nil || len(differences) == 0 {
		return err
	}
	accepted := state.Finding{Kind: state.FindingAccepted, ID: "accept-changes", Message: model.Brief(differences), Details: strings.Join(differences, "\n")}
	if err := cmp.Or(s.Note("Accepted changes made by others: "+strings.Join(differences, "; ")), s.Found(accepted)); err != nil {
		return err
	}
	return p.recordShared(ctx, s, live, run.Expected.Changing)
}
