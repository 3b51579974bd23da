"""Keeps a group's zones in balance, as AWS does: at a launch, at a scale-in, and by terminating with no drain."""

import time

from moto.autoscaling import autoscaling_backends, models
from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT

from patching import wrap

# How long a group is out of balance before AWS launches, and then before it terminates.
PATIENCE = 15


def members_by_subnet(group):
    members = {subnet: [] for subnet in group.vpc_zone_identifier.split(",")}
    for state in group.active_instances():
        members.get(state.instance.subnet_id, []).append(state)
    return members


def emptiest_subnet(group):
    members = members_by_subnet(group)
    return min(members, key=lambda subnet: len(members[subnet]))


@wrap(models.FakeAutoScalingGroup)
def set_desired_capacity(original, group, capacity):
    """moto scales in from the front of its list. AWS takes from the fullest zone."""
    if capacity is not None and capacity < len(group.active_instances()):
        rank = {id(state): -n for members in members_by_subnet(group).values() for n, state in enumerate(reversed(members))}
        group.instance_states.sort(key=lambda state: rank.get(id(state), 1))
    return original(group, capacity)


def rebalance(region):
    now = time.monotonic()
    for group in autoscaling_backends[ACCOUNT][region].autoscaling_groups.values():
        sizes = [len(members) for members in members_by_subnet(group).values()]
        has_launched = getattr(group, "is_rebalancing", False)
        is_uneven = max(sizes) - min(sizes) > 1 and "AZRebalance" not in str(group.suspended_processes)
        if not (is_uneven or has_launched):
            group.uneven_since = None
            continue
        group.uneven_since = getattr(group, "uneven_since", None) or now
        if now - group.uneven_since < PATIENCE:
            continue
        group.uneven_since, group.is_rebalancing = None, not has_launched
        if has_launched:
            group.set_desired_capacity(group.desired_capacity)
        else:
            group.replace_autoscaling_group_instances(1, group.get_propagated_tags())
