"""Brings moto's Auto Scaling closer to AWS where kops and terraform depend on it."""

from moto.autoscaling import autoscaling_backends, models
from moto.autoscaling.responses import AutoScalingResponse
from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT
from moto.core.responses import ActionResult

from patching import replace, wrap
from zones import emptiest_subnet

Group = models.FakeAutoScalingGroup


def launch(group, tags):
    """Starts an instance from the template version that the group names now.

    moto would take the tags and disks from the template's default version.
    """
    template = group.ec2_launch_template
    version = template.get_version(group.launch_template_version)
    overrides = (group.mixed_instances_policy or {}).get("LaunchTemplate", {}).get("Overrides") or [{}]
    (instance,) = group.ec2_backend.run_instances(
        version.image_id,
        1,
        version.user_data,
        [],
        instance_type=overrides[0].get("InstanceType", version.instance_type),
        is_instance_type_default=False,
        # moto fails on an instance store.
        block_device_mappings=[disk for disk in version.data.get("BlockDeviceMappings") or [] if "Ebs" in disk],
        tags={"instance": {**tags, models.ASG_NAME_TAG: group.name}},
        launch_template={"LaunchTemplateId": template.id, "Version": version.number},
        subnet_id=emptiest_subnet(group),
    ).instances
    instance.autoscaling_group = group
    instance.launched_from = {
        "LaunchTemplateId": template.id,
        "LaunchTemplateName": template.name,
        "Version": str(version.number),
    }
    return instance


# What AWS fills in for a mixed group. moto does so only where the whole of it is left out.
DISTRIBUTION = {
    "OnDemandAllocationStrategy": "prioritized",
    "OnDemandBaseCapacity": 0,
    "OnDemandPercentageAboveBaseCapacity": 100,
    "SpotAllocationStrategy": "lowest-price",
}


def merged_policy(old, new):
    """AWS keeps what a request leaves out of a mixed instances policy."""
    if not (old or new):
        return None
    policy = {part: {**(old or {}).get(part, {}), **(new or {}).get(part, {})} for part in ("LaunchTemplate", "InstancesDistribution")}
    # moto keeps a template's ID and its name, and accepts only one.
    template = policy["LaunchTemplate"]["LaunchTemplateSpecification"]
    if template.get("LaunchTemplateId"):
        template.pop("LaunchTemplateName", None)
    distribution = policy["InstancesDistribution"] = {**DISTRIBUTION, **policy["InstancesDistribution"]}
    if distribution["SpotAllocationStrategy"] == "lowest-price":
        distribution.setdefault("SpotInstancePools", 2)
    else:
        distribution.pop("SpotInstancePools", None)
    if distribution.get("SpotMaxPrice") == "":
        del distribution["SpotMaxPrice"]
    return policy


@wrap(models.AutoScalingBackend)
def create_auto_scaling_group(original, backend, **fields):
    fields["mixed_instances_policy"] = merged_policy(None, fields.get("mixed_instances_policy"))
    return original(backend, **fields)


@wrap(Group)
def update(original, group, **fields):
    if not fields.get("launch_template"):
        fields["mixed_instances_policy"] = merged_policy(group.mixed_instances_policy, fields.get("mixed_instances_policy"))
    return original(group, **fields)


# moto reports the default version, so nothing would ever stop needing an update.
models.InstanceState.launch_template = property(lambda state: state.instance.launched_from)


@replace(Group)
def replace_autoscaling_group_instances(group, count, tags):
    """Scales out from the warm pool first, however stale its instances are."""
    for _ in range(count):
        if warm := warm_instances(group):
            instance = warm.pop(0)
            instance.start()
        else:
            instance = launch(group, tags)
        protected = group.new_instances_protected_from_scale_in
        group.instance_states.append(models.InstanceState(instance, protected_from_scale_in=protected))
        for arn in group.target_group_arns:
            elbv2 = group.autoscaling_backend.elbv2_backend
            elbv2.register_targets(arn, [{"Id": instance.id, "Port": elbv2.target_groups[arn].port}])


def warm_instances(group):
    group.warm = [i for i in getattr(group, "warm", []) if i.state != "terminated"]
    return group.warm


def resize_warm_pools(region):
    """Keeps each pool at its size. moto stores a pool's settings and nothing else."""
    for group in autoscaling_backends[ACCOUNT][region].autoscaling_groups.values():
        warm, size = warm_instances(group), 0
        if pool := group.warm_pool:
            prepared = pool.max_group_prepared_capacity
            if prepared is None or int(prepared) < 0:
                prepared = group.max_size
            size = max(int(pool.min_size), int(prepared) - group.desired_capacity)
        while len(warm) > size:
            warm.pop().terminate()
        while len(warm) < size:
            warm.append(launch(group, group.get_propagated_tags()))
            warm[-1].stop()


@replace(AutoScalingResponse)
def describe_warm_pool(request):
    group = request.autoscaling_backend.autoscaling_groups.get(request._get_param("AutoScalingGroupName"))
    if group is None:
        raise models.ValidationError("AutoScalingGroup name not found")
    instances = [models.InstanceState(i, "Warmed:Stopped") for i in warm_instances(group)]
    return ActionResult({"WarmPoolConfiguration": group.warm_pool, "Instances": instances})


@wrap(AutoScalingResponse)
def put_lifecycle_hook(original, request):
    """Stores the hook's target and role, which moto makes up."""
    result = original(request)
    (hook,) = request.autoscaling_backend.describe_lifecycle_hooks(
        request._get_param("AutoScalingGroupName"), [request._get_param("LifecycleHookName")]
    )
    hook.role_arn = request._get_param("RoleARN")
    hook.notification_target_arn = request._get_param("NotificationTargetARN")
    return result


def keep_lifetime(request, result):
    """moto drops it."""
    if (lifetime := request._get_param("MaxInstanceLifetime")) is not None:
        group = request.autoscaling_backend.autoscaling_groups[request._get_param("AutoScalingGroupName")]
        group.max_instance_lifetime = int(lifetime) or None
    return result


@wrap(AutoScalingResponse)
def create_auto_scaling_group(original, request):
    return keep_lifetime(request, original(request))


@wrap(AutoScalingResponse)
def update_auto_scaling_group(original, request):
    return keep_lifetime(request, original(request))
