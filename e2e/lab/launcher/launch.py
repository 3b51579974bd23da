"""Answers what moto cannot about whether an instance would launch: the default key for EBS, and EC2's quotas."""

import json

from moto.core.responses import ActionResult
from moto.ec2.responses.settings import Settings
from moto.kms.models import KmsBackend
from moto.servicequotas.responses import ServiceQuotasResponse

from patching import replace, wrap

DEFAULT_VCPUS = 1000
quotas = {}


def get_ebs_default_kms_key_id(request):
    return ActionResult({"KmsKeyId": request.ec2_backend.default_kms_key_id or "alias/aws/ebs"})


@wrap(KmsBackend)
def enable_key(original, backend, key_id):
    """Takes an ARN too."""
    original(backend, backend.get_key_id(key_id))


@replace(ServiceQuotasResponse)
def get_service_quota(request):
    code = json.loads(request.body)["QuotaCode"]
    return json.dumps({"Quota": {"QuotaCode": code, "Value": quotas.get(code, DEFAULT_VCPUS)}})


def request_service_quota_increase(request):
    """Grants it at once, and takes a lower value too, so that a scenario can set one. Launches ignore it."""
    asked = json.loads(request.body)
    quotas[asked["QuotaCode"]] = asked["DesiredValue"]
    return json.dumps({"RequestedQuota": {"Status": "APPROVED"}})


Settings.get_ebs_default_kms_key_id = get_ebs_default_kms_key_id
ServiceQuotasResponse.request_service_quota_increase = request_service_quota_increase
