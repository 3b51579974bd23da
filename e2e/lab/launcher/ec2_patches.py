"""Makes moto's EC2 read back what was written, so that plans can come out empty."""

from moto.ec2.models.launch_templates import LaunchTemplate
from moto.ec2.models.security_groups import SecurityGroupRule
from moto.ec2.models.subnets import Subnet, SubnetBackend
from moto.ec2.models.vpcs import VPCBackend
from moto.ec2.responses.dhcp_options import DHCPOptions
from moto.ec2.responses.launch_templates import LaunchTemplates
from moto.ec2.responses.subnets import Subnets
from moto.ec2.utils import parse_user_data

from patching import wrap


@wrap(LaunchTemplate)
def create_version(original, template, data, description):
    # moto parses the user data of the first version only, and asserts on the others.
    if isinstance(data.get("UserData"), str):
        data["UserData"] = parse_user_data(data["UserData"])
    # It also copies the template's own tags in among those for its instances.
    data["TagSpecifications"] = [
        spec for spec in data.get("TagSpecifications", []) if spec["ResourceType"] != "launch-template"
    ]
    return original(template, data, description)


# moto reads a template's own tags only when it creates it.
LaunchTemplate.tags = property(LaunchTemplate.get_tags, lambda template, tags: None)


@wrap(LaunchTemplates)
def create_launch_template_version(original, request):
    """Fills in from the source version what the request leaves out."""
    result = original(request)
    if source := request._get_param("SourceVersion"):
        template = request.ec2_backend.get_launch_template(request._get_param("LaunchTemplateId"))
        created = template.latest_version()
        given = {key: value for key, value in created.data.items() if value}
        created.data.update(template.get_version(source).data | given)
    return result


@wrap(SecurityGroupRule)
def __init__(original, rule, backend, ip_protocol, group_id, from_port, to_port, *args, **kwargs):
    """Accepts a protocol without ports, such as Calico's IP-in-IP. AWS stores -1."""
    from_port, to_port = (-1 if port is None else port for port in (from_port, to_port))
    original(rule, backend, ip_protocol, group_id, from_port, to_port, *args, **kwargs)


# kops and the provider both crash on a subnet without these.
Subnet.private_dns_name_options_on_launch = {
    "HostnameType": "ip-name",
    "EnableResourceNameDnsARecord": False,
    "EnableResourceNameDnsAAAARecord": False,
}


@wrap(Subnets)
def modify_subnet_attribute(original, request):
    subnet = request.ec2_backend.get_subnet(request._get_param("SubnetId"))
    options = dict(subnet.private_dns_name_options_on_launch)
    for option, parameter in {
        "HostnameType": "PrivateDnsHostnameTypeOnLaunch",
        "EnableResourceNameDnsARecord": "EnableResourceNameDnsARecordOnLaunch.Value",
        "EnableResourceNameDnsAAAARecord": "EnableResourceNameDnsAAAARecordOnLaunch.Value",
    }.items():
        options[option] = request._get_param(parameter, options[option])
    subnet.private_dns_name_options_on_launch = options
    return original(request)


@wrap(DHCPOptions)
def create_dhcp_options(original, request):
    """Keeps the tags, which moto drops."""
    result = original(request)
    *_, created = request.ec2_backend.dhcp_options_sets.values()
    created.add_tags(request._parse_tag_specification().get("dhcp-options", {}))
    return result


@wrap(SubnetBackend)
def delete_subnet(original, ec2, subnet_id):
    for table in ec2.route_tables.values():
        table.associations = {key: value for key, value in table.associations.items() if value != subnet_id}
    return original(ec2, subnet_id)


@wrap(VPCBackend)
def delete_vpc(original, ec2, vpc_id):
    # moto would delete the DHCP options too.
    vpc = ec2.get_vpc(vpc_id)
    if vpc.dhcp_options:
        vpc.dhcp_options.vpc, vpc.dhcp_options = None, None
    return original(ec2, vpc_id)
