"""What Karpenter needs of AWS, and moto does otherwise."""

import time

from moto.ec2.models.fleets import Fleet
from moto.sqs.models import SQSBackend

from patching import wrap


def wait_for_messages(environ):
    """Spends a long poll outside the lock that serves one request at a time."""
    if environ.get("HTTP_X_AMZ_TARGET") == "AmazonSQS.ReceiveMessage":
        time.sleep(10)


@wrap(SQSBackend)
def receive_message(original, backend, queue, count, wait, *args):
    return original(backend, queue, count, 0, *args)


@wrap(Fleet)
def create_on_demand_requests(original, fleet, count):
    """Gives the instances their template's security groups. Without those Karpenter takes them for drifted."""
    ec2 = fleet.ec2_backend
    for spec in fleet.launch_specs:
        data = ec2.get_launch_template(spec.launch_template_spec["LaunchTemplateId"]).latest_version().data
        ids = data.get("SecurityGroupIds") or data.get("NetworkInterfaces", [{}])[0].get("Groups", [])
        spec.group_set = [ec2.get_security_group_from_id(id).name for id in ids]
    return original(fleet, count)
