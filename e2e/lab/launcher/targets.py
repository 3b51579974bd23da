"""Gives a target the health that its node has earned. moto calls one healthy as soon as it is registered."""

import time

from moto.elbv2.models import FakeHealthStatus, FakeTargetGroup

from patching import wrap

# The first check takes INITIAL seconds, and those that a target must pass in a row take THRESHOLD.
INITIAL, THRESHOLD = 1, 3
serving_since = {}


def set_serving(ids):
    """Takes the instances that answer on their ports now."""
    for id in set(serving_since) - set(ids):
        del serving_since[id]
    for id in ids:
        serving_since.setdefault(id, time.monotonic())


@wrap(FakeTargetGroup)
def register(original, group, targets):
    new = [target["Id"] for target in targets if target["Id"] not in group.targets]
    original(group, targets)
    group.__dict__.setdefault("registered_at", {}).update({id: time.monotonic() for id in new})


@wrap(FakeTargetGroup)
def health_for(original, group, target, ec2):
    health, id, now = original(group, target, ec2), target["Id"], time.monotonic()
    if health.status != "healthy" or not id.startswith("i-"):
        return health
    if now - group.registered_at[id] < INITIAL:
        state = "initial", "Elb.InitialHealthChecking", "Initial health checks in progress"
    elif now - serving_since.get(id, now) < THRESHOLD:
        state = "unhealthy", "Target.FailedHealthChecks", "Health checks failed"
    else:
        return health
    return FakeHealthStatus(id, health.port, group.health_check_port, *state)
