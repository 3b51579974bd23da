"""Gives moto AWS's delays, scaled down to seconds. Only the strict lab imports it."""

import random
import time

from moto.autoscaling import autoscaling_backends, models
from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT
from moto.ec2.models.launch_templates import LaunchTemplate, LaunchTemplateBackend
from moto.elbv2.models import ELBv2Backend, FakeHealthStatus, FakeTargetGroup

from patching import replace, wrap

PENDING, TERMINATING_WAIT, STALE_READS, DRAINING = 3, 8, 8, 3
chance = random.Random(1)


def get_state(state):
    young = time.monotonic() - state.since < PENDING
    return "Pending" if state.settled == "InService" and young else state.settled


def set_state(state, value):
    state.settled, state.since = value, time.monotonic()


models.InstanceState.lifecycle_state = property(get_state, set_state)


@replace(models.FakeAutoScalingGroup)
def active_instances(group):
    return [state for state in group.instance_states if state.settled == "InService"]


@wrap(models.AutoScalingBackend)
def terminate_instance(original, backend, instance_id, should_decrement):
    """Keeps the instance running for its group's termination hook, beside its replacement."""
    for group in backend.autoscaling_groups.values():
        hooks = backend.describe_lifecycle_hooks(group.name, [])
        held = any(hook.lifecycle_transition.endswith("TERMINATING") for hook in hooks)
        for state in group.instance_states:
            if state.instance.id == instance_id and held and not should_decrement:
                state.lifecycle_state = "Terminating:Wait"
                group.set_desired_capacity(group.desired_capacity)
                return models.TerminateInstanceActivity(state.instance, group.desired_capacity)
    return original(backend, instance_id, should_decrement)


def finish_terminations(region):
    for group in autoscaling_backends[ACCOUNT][region].autoscaling_groups.values():
        for state in list(group.instance_states):
            if state.settled == "Terminating:Wait" and time.monotonic() - state.since > TERMINATING_WAIT:
                group.ec2_backend.terminate_instances([state.instance.id])


@wrap(LaunchTemplate)
def create_version(original, template, *args):
    version = original(template, *args)
    version.written = time.monotonic()
    return version


@wrap(LaunchTemplateBackend)
def describe_launch_template_versions(original, backend, **query):
    """Answers every other request for $Latest with the version before, for a while."""
    found = original(backend, **query)
    if list(query.get("versions") or []) != ["$Latest"] or len(found) != 1:
        return found
    template, version = found[0]
    if version.number > 1 and time.monotonic() - version.written < STALE_READS and chance.random() < 0.5:
        return [(template, template.get_version(version.number - 1))]
    return found


def draining(group):
    since = group.__dict__.setdefault("draining_since", {})
    return [id for id in since if time.monotonic() - since[id] < DRAINING]


@wrap(FakeTargetGroup)
def deregister(original, group, targets):
    targets = [target for target in targets if target["Id"] not in draining(group)]
    original(group, targets)
    group.draining_since.update({target["Id"]: time.monotonic() for target in targets})


@wrap(FakeTargetGroup)
def health_for(original, group, target, ec2):
    if target["Id"] not in draining(group):
        return original(group, target, ec2)
    reason = "Target.DeregistrationInProgress", "Target deregistration is in progress"
    return FakeHealthStatus(target["Id"], group.port, group.health_check_port, "draining", *reason)


@wrap(ELBv2Backend)
def describe_target_health(original, backend, arn, targets):
    found = original(backend, arn, targets)
    if not targets and (leaving := draining(backend.target_groups[arn])):
        found += original(backend, arn, [{"Id": id} for id in leaving])
    return found
