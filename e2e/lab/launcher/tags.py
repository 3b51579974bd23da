"""Shows a change to an instance's tags some seconds after EC2 has accepted it."""

import time

from moto.ec2.models.instances import InstanceBackend
from moto.ec2.models.tags import TagBackend

from patching import wrap

LAG = 3
# The tags that an instance is launched with show at once.
launched = set()
waiting = []


@wrap(InstanceBackend)
def run_instances(original, *args, **fields):
    reservation = original(*args, **fields)
    launched.update(instance.id for instance in reservation.instances)
    return reservation


def later(original, ec2, ids, tags):
    if not launched.issuperset(ids):
        return original(ec2, ids, tags)
    waiting.append((time.monotonic() + LAG, lambda: original(ec2, ids, tags)))
    return True


@wrap(TagBackend)
def create_tags(original, ec2, ids, tags):
    return later(original, ec2, ids, tags)


@wrap(TagBackend)
def delete_tags(original, ec2, ids, tags):
    return later(original, ec2, ids, tags)


def catch_up():
    while waiting and waiting[0][0] < time.monotonic():
        waiting.pop(0)[1]()
