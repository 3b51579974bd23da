"""One consistent view of the account, read straight from moto's models.

It costs a few milliseconds, where the same facts through the AWS APIs take a
dozen slow calls. snapshot.go has the matching types.
"""

import base64

from moto.autoscaling import autoscaling_backends
from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT
from moto.ec2 import ec2_backends
from moto.elbv2 import elbv2_backends
from moto.s3 import s3_backends

BOOT_FILES = ("/igconfig/", "/manifests/", "/addons/bootstrap-channel.yaml")


def take(region, bucket):
    ec2 = ec2_backends[ACCOUNT][region]
    groups = autoscaling_backends[ACCOUNT][region].autoscaling_groups.values()
    balancers = elbv2_backends[ACCOUNT][region].load_balancers.values()
    return {
        "instances": [instance(i) for r in ec2.reservations.values() for i in r.instances],
        "groups": [{"name": g.name, "userData": encoded(g.user_data)} for g in groups],
        "loadBalancers": [b.dns_name for b in balancers],
        "targets": [id for group in elbv2_backends[ACCOUNT][region].target_groups.values() for id in group.targets],
        "objects": boot_files(bucket),
        "resources": [
            {"kind": kind, "id": id, "name": name}
            for kind, id, name in lasting_resources(ec2, groups, balancers)
        ],
    }


def tags(resource):
    return {t["key"]: t["value"] for t in resource.get_tags()}


def encoded(user_data):
    return str(user_data) if user_data else None


def instance(i):
    if i.state == "terminated":
        user_data, address = None, None
    else:
        user_data, address = encoded(i.user_data), i.private_ip
    return {
        "id": i.id,
        "state": i.state,
        "group": tags(i).get("kops.k8s.io/instancegroup", ""),
        "type": i.instance_type,
        "architecture": "arm64" if i.architecture == "arm64" else "amd64",
        "zone": i._placement.zone,
        "address": address,
        "userData": user_data,
    }


def boot_files(bucket):
    store = s3_backends[ACCOUNT]["aws"].buckets.get(bucket)
    files = {}
    for name in store.keys if store else ():
        if any(part in name for part in BOOT_FILES):
            content = getattr(store.keys[name], "value", None)  # a delete marker has none
            if content is not None:
                files[name] = base64.b64encode(content).decode()
    return files


def lasting_resources(ec2, groups, balancers):
    """Yields what no upgrade should delete, as (kind, id, name)."""
    for group in groups:
        yield "Auto Scaling group", group.arn, group.name
    for balancer in balancers:
        yield "load balancer", balancer.arn, balancer.name
    for volume in ec2.volumes.values():
        if any(key.startswith("k8s.io/etcd/") for key in tags(volume)):
            yield "etcd volume", volume.id, volume.id
    for vpc in ec2.vpcs.values():
        yield "VPC", vpc.id, vpc.id
    for subnet in ec2.describe_subnets():
        yield "subnet", subnet.id, subnet.id
    for group in ec2.describe_security_groups():
        yield "security group", group.id, group.name
        for kind, rules in ("ingress rule", group.ingress_rules), ("egress rule", group.egress_rules):
            for rule in rules:
                peer = rule.cidr_ipv4 or rule.cidr_ipv6 or rule.source_group.get("GroupId")
                ports = f"{rule.ip_protocol}/{rule.from_port}-{rule.to_port}"
                yield kind, rule.id, f"{ports} {peer} of {group.name}"
