"""Ties a target group's matcher to its health check's protocol, and lets a group outlive its target groups."""

from moto.autoscaling import autoscaling_backends
from moto.elbv2.models import ELBv2Backend
from moto.elbv2.responses import ELBV2Response

from patching import wrap


@wrap(ELBV2Response)
def modify_target_group(original, request):
    result = original(request)
    group = request.elbv2_backend.target_groups[request._get_param("TargetGroupArn")]
    if group.health_check_protocol == "TCP":
        group.matcher, group.health_check_path = None, None
    elif codes := request._get_param("Matcher.HttpCode"):
        group.matcher = {"HttpCode": codes}
    return result


@wrap(ELBv2Backend)
def delete_target_group(original, elbv2, arn):
    deleted = original(elbv2, arn)
    for group in autoscaling_backends[elbv2.account_id][elbv2.region_name].autoscaling_groups.values():
        group.target_group_arns = [other for other in group.target_group_arns if other != arn]
    return deleted
