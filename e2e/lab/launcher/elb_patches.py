"""Ties a target group's matcher to its health check's protocol. moto goes by the group's own."""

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
