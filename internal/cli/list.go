package cli

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/output"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/upgrade"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/kopsclient"
)

// runList lets no cluster's trouble hide the others.
func runList(ctx context.Context, in *invocation) error {
	c, stateStore, err := in.openStore(ctx)
	if err != nil {
		return err
	}
	names, err := stateStore.Folders(ctx)
	if err != nil {
		return err
	}
	listed := make([]*upgrade.Listed, len(names))
	var reads errgroup.Group
	reads.SetLimit(8)
	for i, name := range names {
		reads.Go(func() error {
			own := *c
			switch err := own.openCluster(ctx, stateStore, name); {
			case errors.Is(err, kopsclient.ErrNoCluster):
			case err != nil:
				listed[i] = &upgrade.Listed{Name: name, Problems: []string{err.Error()}}
			default:
				listed[i] = new(own.service.Listed(ctx, own.store.LastKopsVersion))
			}
			return ctx.Err()
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	in.listing = &upgrade.Listing{Clusters: []upgrade.Listed{}}
	for _, cluster := range listed {
		if cluster != nil {
			in.listing.Clusters = append(in.listing.Clusters, *cluster)
		}
	}
	in.show(output.ListText(in.settings.stateStore.String(), *in.listing))
	return nil
}
