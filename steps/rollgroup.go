package steps

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/kopsclient"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
)

// selector picks the instances of a group that need replacing.
type selector func(model.View, model.GroupView) []model.Instance

// prepareRoll returns what selects finds in a group, once it is known that replacements could boot.
func (u *Upgrade) prepareRoll(ctx context.Context, s *orchestrator.Session, group model.Group, selects selector) (model.View, []model.Instance, error) {
	if _, err := u.checkUnchanged(ctx, s); err != nil {
		return model.View{}, nil, err
	}
	view, err := u.observe(ctx, []model.Group{group})
	if err != nil {
		return view, nil, err
	}
	stale := selects(view, view.Groups[0])
	if len(stale) > 0 && !view.Groups[0].Bootable() {
		return view, nil, unbootable(group)
	}
	return view, stale, nil
}

func unbootable(group model.Group) error {
	return fault.New(fault.Failed, "a replacement in %s could not boot: its launch template and its nodeupconfig do not match", group.Name)
}

// rollGroup has kops replace what is stale in one group, if selects finds anything, and proves that it did.
func (u *Upgrade) rollGroup(ctx context.Context, s *orchestrator.Session, group model.Group, selects selector) error {
	view, stale, err := u.prepareRoll(ctx, s, group, selects)
	if err != nil || len(stale) == 0 {
		return err
	}
	if err := u.markForKops(ctx, s, view, stale); err != nil {
		return err
	}

	options := kopsclient.RollOptions{
		ValidationTimeout: u.timeout(), DrainTimeout: u.Options.DrainTimeout.Duration, Interval: u.Options.NodeInterval.Duration,
		OnProgress: func(message string) {
			s.Log().Info("  " + message)
			s.Doing(group.Name + ": " + message)
		},
	}
	// kops puts no limit on leaving a load balancer, which can itself be set to take an hour.
	perInstance := time.Hour + options.DrainTimeout + 2*(options.ValidationTimeout+options.Interval)
	what := fmt.Sprintf("Replacing %s in %s", model.Count(len(stale), "instance"), group.Name)
	drained := false
	err = s.Change(ctx, what, time.Duration(len(stale)+1)*perInstance, func(ctx context.Context) (err error) {
		if !group.MayHoldEtcd() {
			return u.Kops.Roll(ctx, group.Name, options)
		}
		// kops would terminate the machine without another look at the other members.
		drained, err = u.Kops.DrainGroup(ctx, group.Name, options)
		return err
	})
	if err == nil && drained {
		err = u.terminateDrained(ctx, s, group, stale[0].ID)
	}
	if err != nil {
		return err
	}
	return u.confirmGone(ctx, s, group, stale)
}

// markForKops annotates nodes that are behind although their template is current: kops never compares versions.
func (u *Upgrade) markForKops(ctx context.Context, s *orchestrator.Session, view model.View, stale []model.Instance) error {
	for _, instance := range stale {
		node, joined := view.NodeOf(instance)
		if joined && !node.NeedsUpdate && !instance.Detached && instance.Revision == view.Groups[0].Template.Revision {
			err := s.Change(ctx, "Marking "+node.Name+" for replacement", smallChangeTimeout, func(ctx context.Context) error {
				return u.Kube.MarkNeedsUpdate(ctx, node.Name)
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// confirmGone does not take kops's word: it also exits 0 when it is told not to terminate.
func (u *Upgrade) confirmGone(ctx context.Context, s *orchestrator.Session, group model.Group, stale []model.Instance) error {
	old := map[string]bool{}
	for _, instance := range stale {
		old[instance.ID] = true
	}
	err := u.awaitGone(ctx, s, []model.Group{group}, old)
	if err != nil && ctx.Err() == nil {
		return fault.New(fault.Failed, "kops reported success, but %w", err).
			WithFix("If rollingUpdate.drainAndTerminate is false for %s, replace these instances yourself.", group.Name)
	}
	return err
}

// awaitGone waits for EC2's reads to catch up, so that the next look does not find the old instances again.
func (u *Upgrade) awaitGone(ctx context.Context, s *orchestrator.Session, groups []model.Group, old map[string]bool) error {
	return s.Wait(ctx, "the old instances to go", publishTimeout, func(ctx context.Context) (string, error) {
		scaling, err := u.Cloud.ScalingGroups(ctx, groups)
		var left []string
		for _, group := range groups {
			for _, instance := range scaling[group.Name].Instances {
				if old[instance.ID] {
					left = append(left, instance.ID+" of "+group.Name)
				}
			}
		}
		return model.Brief(left), err
	})
}

// unready says what keeps a group from full strength, going by the given instances of it.
func unready(view model.View, group model.GroupView, instances []model.Instance) []string {
	var faults []string
	if serving := inService(group.Instances); len(serving) < group.Desired {
		faults = append(faults, fmt.Sprintf("%s has %d of %d instances", group.Name, len(serving), group.Desired))
	}
	if group.Role == model.Bastion {
		return faults
	}
	for _, instance := range inService(instances) {
		if node, joined := view.NodeOf(instance); !joined {
			faults = append(faults, fmt.Sprintf("%s of %s has not joined", instance.ID, group.Name))
		} else if !node.Ready {
			faults = append(faults, fmt.Sprintf("node %s of %s is not Ready", node.Name, group.Name))
		}
	}
	return faults
}

func inService(instances []model.Instance) []model.Instance {
	return model.Where(instances, model.Instance.InService)
}

// needingRoll returns the groups in which selects finds anything. One that a killed roll left half drained goes first.
func needingRoll(view model.View, selects selector) []model.Group {
	var begun, rest []model.Group
	for _, group := range view.Groups {
		stale := selects(view, group)
		switch {
		case slices.ContainsFunc(stale, func(instance model.Instance) bool {
			node, _ := view.NodeOf(instance)
			return instance.Detached || node.Tainted
		}):
			begun = append(begun, group.Group)
		case len(stale) > 0:
			rest = append(rest, group.Group)
		}
	}
	return append(begun, rest...)
}
