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
	var found []string
	for _, group := range view.Groups {
		stranded, err := model.StillAlive(ctx, u.Cloud, group.Group, view.Stranded(group))
		if err != nil {
			return "", err
		}
		for _, instance := range stranded {
			blocked, err := u.replaceOneStranded(ctx, s, group.Group, instance)
			if err != nil {
				return "", err
			}
			if blocked == "" {
				found = append(found, instance.ID+" is being replaced")
			} else {
				found = append(found, fmt.Sprintf("%s of %s has no Node, and is kept because %s", instance.ID, group.Name, blocked))
			}
		}
	}
	return model.Brief(found), nil
}

// replaceOneStranded cannot tell an instance that never joined from an old one whose Node was deleted.
func (u *Upgrade) replaceOneStranded(ctx context.Context, s *orchestrator.Session, group model.Group, instance model.Instance) (blocked string, err error) {
	// What waits in a warm pool is replaced by every upgrade, which is no cure.
	if !u.Options.NoHeal || instance.Warm {
		what := fmt.Sprintf("Replacing %s in %s: it has no Node, and was launched for a configuration that is gone", instance.ID, group.Name)
		return u.terminate(ctx, s, group, instance.ID, what)
	}
	// The advice below is no safer than the act.
	if blocked, err := u.quorumGate().Check(ctx, group); err != nil || blocked != "" {
		return blocked, err
	}
	return "", fault.New(fault.Failed, "%s of %s can never join, and was not replaced, because of --heal=false", instance.ID, group.Name).
		WithFix("Run `aws ec2 terminate-instances --instance-ids %s`.", model.ShellQuote(instance.ID))
}
