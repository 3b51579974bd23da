package steps

import (
	"context"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// publish runs an update or an apply. Until confirmPublished has seen all of it, a group may be unable to boot.
func (u *Upgrade) publish(ctx context.Context, s *orchestrator.Session, what string, do func(context.Context) error) error {
	if err := u.checkCredentialsLast(ctx, s, "an update"); err != nil {
		return err
	}
	if err := s.Record(func(run *state.Run) { run.Publishing = true }); err != nil {
		return err
	}
	return s.ChangeWhole(ctx, what, updateTimeout, do)
}

// confirmPublished looks at S3 and EC2, since an exit code proves nothing.
func (h hop) confirmPublished(ctx context.Context, s *orchestrator.Session, phase model.Phase) error {
	err := s.Wait(ctx, whose(phase), publishTimeout, func(ctx context.Context) (string, error) { return h.unpublished(ctx, phase) })
	if err != nil {
		return err
	}
	err = s.Record(func(run *state.Run) {
		if run.Expected.Changing != changingNothing {
			run.Expected.PublishedAt = time.Now().UTC()
		}
		run.Publishing = false
	})
	if err != nil {
		return err
	}
	_, err = h.expect(ctx, s, changingNothing)
	return err
}

// checkCredentialsLast refuses to begin what must not be cut short. Finishing half an update is worth any try.
func (u *Upgrade) checkCredentialsLast(ctx context.Context, s *orchestrator.Session, what string) error {
	credentials := u.Inspector.Cloud.Credentials(ctx)
	if !credentials.EndWithin(model.ExpiryMargin) || s.Run().Publishing {
		return nil
	}
	return fault.New(fault.Blocked, "the AWS credentials expire at %s, which is too soon to begin %s", credentials.Expires.UTC().Format(time.RFC3339), what).
		WithFix(model.HowToRenew)
}
