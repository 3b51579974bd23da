"""Refuses an image, a machine type and a disk that do not fit together. moto launches anything."""

from moto.autoscaling import models
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models.instance_types import INSTANCE_TYPES
from moto.ec2.models.instances import InstanceBackend

from patching import wrap


def check(ec2, image_id, instance_type, disks):
    image = ec2.amis.get(image_id)
    if image is None:
        raise EC2ClientError("InvalidAMIID.NotFound", f"The image id '[{image_id}]' does not exist")
    if instance_type not in INSTANCE_TYPES:
        return
    supported = INSTANCE_TYPES[instance_type]["ProcessorInfo"]["SupportedArchitectures"]
    if image.architecture not in supported:
        raise EC2ClientError(
            "InvalidParameterValue",
            f"The architecture '{','.join(supported)}' of the specified instance type does not match "
            f"the architecture '{image.architecture}' of the specified AMI.",
        )
    needed = image.block_device_mappings[0]["Ebs"]["VolumeSize"]
    for disk in disks or []:
        size = int(disk.get("Ebs", {}).get("VolumeSize") or needed)
        if disk.get("DeviceName") == image.root_device_name and size < needed:
            raise EC2ClientError(
                "InvalidBlockDeviceMapping",
                f"Volume of size {size}GB is smaller than snapshot '{image.ebs_snapshot.id}', expect size>= {needed}GB",
            )


@wrap(InstanceBackend)
def run_instances(original, ec2, image_id, *args, **fields):
    check(ec2, image_id, fields.get("instance_type"), fields.get("block_device_mappings"))
    return original(ec2, image_id, *args, **fields)


@wrap(models.FakeAutoScalingGroup)
def update(original, group, **fields):
    """A group checks a template when it is given one. A later version that $Latest brings fails only at a launch."""
    if named := fields.get("launch_template"):
        ec2 = group.ec2_backend
        template = ec2.launch_templates.get(named.get("LaunchTemplateId")) or ec2.get_launch_template_by_name(named["LaunchTemplateName"])
        version = template.get_version(named.get("Version") or "$Default")
        try:
            check(ec2, version.image_id, version.instance_type, version.data.get("BlockDeviceMappings"))
        except EC2ClientError as refusal:
            raise models.ValidationError(f"You must use a valid fully-formed launch template. {refusal.message}")
    return original(group, **fields)
