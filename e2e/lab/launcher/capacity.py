"""Lets a group run out of capacity, and keeps the scaling activities that moto does not."""

import uuid

from moto.autoscaling import autoscaling_backends, models
from moto.autoscaling.responses import AutoScalingResponse
from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT
from moto.core.responses import ActionResult
from moto.core.utils import utcnow
from moto.ec2.exceptions import EC2ClientError

from patching import replace, wrap

SHORTAGE = (
    "We currently do not have sufficient {type} capacity in the Availability Zone you requested ({zone}). "
    "Our system will be working on provisioning additional capacity. Launching EC2 instance failed."
)


def set_capacity(region, name, available):
    """Takes the name of a kops instance group, and returns whether there is one."""
    for group in autoscaling_backends[ACCOUNT][region].autoscaling_groups.values():
        if group.get_propagated_tags().get("kops.k8s.io/instancegroup") == name:
            group.exhausted = not available
            group.set_desired_capacity(group.desired_capacity)
            return True
    return False


def launch_again(region):
    """AWS goes on trying after a launch has failed."""
    for group in autoscaling_backends[ACCOUNT][region].autoscaling_groups.values():
        last = next(iter(getattr(group, "activities", [])), None)
        if last and last["StatusCode"] == "Failed" and (utcnow() - last["StartTime"]).total_seconds() > 10:
            group.set_desired_capacity(group.desired_capacity)


@wrap(models.FakeAutoScalingGroup)
def replace_autoscaling_group_instances(original, group, count, tags):
    activity = {
        "ActivityId": str(uuid.uuid4()),
        "AutoScalingGroupName": group.name,
        "Description": "Launching a new EC2 instance",
        "Cause": "An instance was started in response to a difference between desired and actual capacity.",
        "StartTime": utcnow(),
        "StatusCode": "Successful",
    }
    if getattr(group, "exhausted", False):
        activity["StatusCode"] = "Failed"
        activity["StatusMessage"] = SHORTAGE.format(type=group.instance_type, zone=group.availability_zones[0])
    else:
        try:
            original(group, count, tags)
        except EC2ClientError as refusal:
            activity["StatusCode"] = "Failed"
            activity["StatusMessage"] = f"{refusal.message} Launching EC2 instance failed."
    group.activities = [activity, *getattr(group, "activities", [])]


@replace(AutoScalingResponse)
def describe_scaling_activities(request):
    group = request.autoscaling_backend.autoscaling_groups.get(request._get_param("AutoScalingGroupName"))
    limit = int(request._get_param("MaxRecords", 100))
    return ActionResult({"Activities": getattr(group, "activities", [])[:limit]})
