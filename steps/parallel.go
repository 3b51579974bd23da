package steps

import (
	"context"
	"fmt"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/roller"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// rollInParallel replaces the stale instances of the groups with our own roller, and has kops take what that cannot.
func (u *Upgrade) rollInParallel(ctx context.Context, s *orchestrator.Session, groups []model.Group) error {
	live, err := u.checkUnchanged(ctx, s)
	if err != nil {
		return err
	}
	config, err := u.rollerConfig(ctx, s, live.cluster, groups)
	if err != nil {
		return err
	}

	var ours, leftToKops []roller.Group
	stale := 0
	for _, group := range config.Groups {
		if group.LeftToKops != "" {
			leftToKops = append(leftToKops, group)
			continue
		}
		if len(group.TerminationHooks) > 0 && group.Surge > 0 {
			s.Log().Warn(fmt.Sprintf("As with kops, the %s that %s detaches in order to surge will not pass through its lifecycle hook %s.",
				model.Count(group.Surge, "instance"), group.Name, strings.Join(group.TerminationHooks, ", ")))
		}
		ours, stale = append(ours, group), stale+len(group.Stale)
	}
	if config.Groups = ours; len(ours) > 0 {
		s.Log().Info(fmt.Sprintf("Replacing %s in %s, up to %d at once", model.Count(stale, "worker"), model.Count(len(ours), "group"), config.Budget))
		u.windDown.setRolling(true)
		err := roller.Run(ctx, config)
		if u.windDown.setRolling(false); err != nil {
			return err
		}
		if err := u.confirmReplaced(ctx, s, ours); err != nil {
			return err
		}
	}
	for _, group := range leftToKops {
		s.Log().Info(fmt.Sprintf("kops rolls %s, since %s.", group.Name, group.LeftToKops))
		if err := u.awaitWorkers(ctx, s); err != nil {
			return err
		}
		if err := u.rollGroup(ctx, s, group.Group, model.View.Stale); err != nil {
			return err
		}
	}
	return nil
}

func (u *Upgrade) rollerConfig(ctx context.Context, s *orchestrator.Session, cluster model.Cluster, groups []model.Group) (roller.Config, error) {
	config := roller.Config{
		Cloud: u.Roller.Cloud, Kube: u.Roller.Kube, Journal: s, Log: s.Log(), Doing: s.Doing, Stopped: u.windDown.requested,
		Since: s.Run().StartedAt, ReadyTimeout: u.timeout(), DrainTimeout: u.Options.DrainTimeout.Duration,
		Check: func(ctx context.Context) error {
			_, err := u.checkUnchanged(ctx, s)
			return err
		},
	}
	parallel, err := model.ParseParallel(u.Options.Parallel)
	if err != nil {
		return config, fmt.Errorf("--parallel: %w", err)
	}
	attachments, err := u.Roller.Cloud.Attachments(ctx, groups)
	if err != nil {
		return config, err
	}
	view, err := u.observe(ctx, cluster.KubeletGroups())
	if err != nil {
		return config, err
	}

	workers := 0
	for _, group := range view.Groups {
		if group.Role.ServesAPI() {
			config.Servers += group.Desired
			continue
		}
		workers += group.Desired
		attached, wanted := attachments[group.Name]
		stale := view.Stale(group)
		if !wanted || len(stale) == 0 {
			continue
		}
		if !group.Bootable() {
			return config, unbootable(group.Group)
		}
		limits, err := roller.LimitsFor(group.Desired, group.RollingUpdate, attached)
		if err != nil {
			return config, fmt.Errorf("%s: %w", group.Name, err)
		}
		rolled := roller.Group{Group: group.Group, Limits: limits, Attachments: attached}
		for _, instance := range stale {
			rolled.Stale = append(rolled.Stale, instance.ID)
		}
		config.Groups = append(config.Groups, rolled)
	}
	config.Budget = parallel.Of(workers)
	return config, nil
}

func (u *Upgrade) confirmReplaced(ctx context.Context, s *orchestrator.Session, rolled []roller.Group) error {
	var groups []model.Group
	old := map[string]bool{}
	for _, group := range rolled {
		groups = append(groups, group.Group)
		for _, id := range group.Stale {
			old[id] = true
		}
	}
	return u.awaitGone(ctx, s, groups, old)
}
