package steps

import (
	"context"
	"fmt"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// replaceStranded terminates the instances that can never join, and names them. They would block kops's validation.
func (u *Upgrade) replaceStranded(ctx context.Context, s *orchestrator.Session, view model.View) (string, error) {
	var replaced []string
	for _, group := range view.Groups {
		stranded, err := model.StillAlive(ctx, u.Cloud, group.Group, view.Stranded(group))
		if err != nil {
			return "", err
		}
		for _, instance := range stranded {
			// What waits in a warm pool is replaced by every upgrade, which is no cure.
			if u.Options.NoHeal && !instance.Warm {
				return "", fault.New(fault.Failed, "%s of %s can never join, and was not replaced, because of --heal=false", instance.ID, group.Name).
					WithFix("Run `aws ec2 terminate-instances --instance-ids %s`.", model.ShellQuote(instance.ID))
			}
			what := fmt.Sprintf("Replacing %s in %s: it was launched for a configuration that is gone, and can never join", instance.ID, group.Name)
			if err := s.Change(ctx, what, smallChangeTimeout, func(ctx context.Context) error { return u.Cloud.Terminate(ctx, instance.ID) }); err != nil {
				return "", err
			}
			replaced = append(replaced, instance.ID+" is being replaced")
		}
	}
	return model.Brief(replaced), nil
}
