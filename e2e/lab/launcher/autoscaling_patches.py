"""Brings moto's Auto Scaling closer to AWS where kops and terraform depend on it."""

from moto.autoscaling import autoscaling_backends, models
from moto.autoscaling.responses import AutoScalingResponse
from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT
from moto.core.responses import ActionResult

from patching import replace, wrap

Group = models.FakeAutoScalingGroup


def launch(group, tags):
    """Starts an instance from the template version that the group names now.

    moto would take the tags and disks from the template's default version.
    """
    template = group.ec2_launch_template
    version = template.get_version(group.launch_template_version)
    subnets = group.vpc_zone_identifier.split(",")
    (instance,) = group.ec2_backend.run_instances(
        version.image_id,
        1,
        version.user_data,
        [],
        instance_type=version.instance_type,
        is_instance_type_default=False,
        tags={"instance": {**tags, models.ASG_NAME_TAG: group.name}},
        launch_template={"LaunchTemplateId": template.id, "Version": version.number},
        subnet_id=subnets[len(group.instance_states) % len(subnets)],
    ).instances
    instance.autoscaling_group = group
    instance.kops_group = tags.get("kops.k8s.io/instancegroup", "")
    instance.launched_from = {
        "LaunchTemplateId": template.id,
        "LaunchTemplateName": template.name,
        "Version": str(version.number),
    }
    return instance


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
