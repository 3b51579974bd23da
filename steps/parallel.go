package steps

import (
	"context"
	"errors"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// RollerClients are what replacing workers without kops needs.
type RollerClients struct{}

func (u *Upgrade) rollInParallel(context.Context, *orchestrator.Session, []model.Group) error {
	return errors.New("this release cannot replace workers in parallel")
}
