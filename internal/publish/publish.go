package publish

import (
	"context"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// publish runs an update or an apply. Until Confirm has seen all of it, a group may be unable to boot.
func (p *Publisher) publish(ctx context.Context, s *orchestrator.Session, what string, do func(context.Context) error) error {
	if err := p.CheckCredentialsLast(ctx, s, "an update"); err != nil {
		return err
	}
	if err := s.Record(func(run *state.Run) { run.Publishing = true }); err != nil {
		return err
	}
	return s.ChangeWhole(ctx, what, updateTimeout, do)
}

// Confirm looks at S3 and EC2, since an exit code proves nothing.
func (p *Publisher) Confirm(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
	err := s.Wait(ctx, configurationOf(phase), confirmTimeout, func(ctx context.Context) (string, error) { return p.Unpublished(ctx, phase) })
	if err != nil {
		return err
	}
	err = s.Record(func(run *state.Run) {
		if Changing(run.Expected.Changing) != Nothing {
			run.Expected.PublishedAt = time.Now().UTC()
		}
		run.Publishing = false
	})
	if err != nil {
		return err
	}
	_, err = p.Expect(ctx, s, Nothing)
	return err
}

// CheckCredentialsLast refuses to begin what must not be cut short. Finishing half an update is worth any try.
func (p *Publisher) CheckCredentialsLast(ctx context.Context, s *orchestrator.Session, what string) error {
	credentials := p.Credentials(ctx)
	if !credentials.EndWithin(model.ExpiryMargin) || s.Run().Publishing {
		return nil
	}
	return fault.New(fault.Blocked, "the AWS credentials expire at %s, which is too soon to begin %s", credentials.Expires.UTC().Format(time.RFC3339), what).
		WithFix(model.HowToRenew)
}

// Unpublished says what S3 and EC2 still lack of a phase, or returns "".
func (p *Publisher) Unpublished(ctx context.Context, phase model.Phase) (string, error) {
	groups, err := p.Reader.Groups(ctx, p.groupsOf(phase))
	if err != nil {
		return "", err
	}
	var missing []string
	for _, group := range groups {
		if reason := group.Unpublished(p.Version); reason != "" {
			missing = append(missing, reason)
		}
	}
	applied, err := p.Store.AppliedVersion(ctx)
	if applied != p.Version && !p.restores() {
		missing = append(missing, "the completed spec is for Kubernetes "+applied.String())
	}
	return model.Brief(missing), err
}
