//! The parameters of `RunInstances`, with every reference resolved.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use stockman_api::{Fault, Role};

use super::spec::{Filter, Reference, Spec};
use super::{
    api::Api,
    infrastructure::Parts,
    messages::{Image, InstanceTypeOffering, SecurityGroup, Subnet},
    parameters::{Parameters, filter},
};
use crate::{Result, cloud::only};

const NIC: &str = "NetworkInterface.1";

/// Something that a providerSpec refers to by id, ARN or filters.
trait Resource: DeserializeOwned {
    /// What messages call it.
    const NAME: &str;
    const DESCRIBE: &str;
    const ID_FILTER: &str;
}

impl Resource for Image {
    const NAME: &str = "ami";
    const DESCRIBE: &str = "DescribeImages";
    const ID_FILTER: &str = "image-id";
}

impl Resource for Subnet {
    const NAME: &str = "subnet";
    const DESCRIBE: &str = "DescribeSubnets";
    const ID_FILTER: &str = "subnet-id";
}

impl Resource for SecurityGroup {
    const NAME: &str = "security group";
    const DESCRIBE: &str = "DescribeSecurityGroups";
    const ID_FILTER: &str = "group-id";
}

/// At least one resource, and the search in words.
struct Matches<R> {
    found: Vec<R>,
    wanted: String,
}

fn given_id(given: &Reference) -> Option<&str> {
    let in_arn = given.arn.rsplit('/').next().unwrap_or_default();
    [given.id.as_str(), in_arn].into_iter().find(|id| !id.is_empty())
}

/// `within` narrows the search further, unless the spec left its value out.
async fn resolve<R: Resource>(api: &Api, given: &Reference, within: Filter) -> Result<Matches<R>> {
    let mut filters = match given_id(given) {
        Some(id) => vec![filter(R::ID_FILTER, id)],
        None => given.filters.clone(),
    };
    if filters.is_empty() {
        return Err(Fault::invalid(format!(
            "no {} is named; give its id, arn or filters",
            R::NAME
        )));
    }
    if within.values.iter().any(|value| !value.is_empty()) {
        filters.push(within);
    }
    let term = |filter: &Filter| format!("{}={}", filter.name, filter.values.join("|"));
    let terms: Vec<String> = filters.iter().map(term).collect();
    let wanted = format!("{} with {}", R::NAME, terms.join(", "));
    // Publishers deprecate an image within two years, and EC2 then hides it unless it is asked.
    let is_pinned_image = filters.iter().any(|filter| filter.name == Image::ID_FILTER);
    let asked = Parameters::filtered(&filters)
        .with_some("IncludeDeprecated", is_pinned_image.then_some(true));
    let found = api.describe_with(R::DESCRIBE, asked).await?;
    if found.is_empty() {
        return Err(Fault::invalid(format!("the cloud has no {wanted}")));
    }
    Ok(Matches { found, wanted })
}

async fn check_region(api: &Api, spec: &Spec) -> Result<()> {
    let region = &api.region;
    let asked = &spec.placement.region;
    if !asked.is_empty() && asked != region {
        let message = format!("placement.region is {asked}, and its Site is in {region}");
        return Err(Fault::invalid(message));
    }
    let by_type = [filter("instance-type", &spec.instance_type)];
    let offered: Vec<InstanceTypeOffering> =
        api.describe("DescribeInstanceTypeOfferings", &by_type).await?;
    if offered.is_empty() {
        let message = format!("{region} has no instance type {:?}", spec.instance_type);
        return Err(Fault::invalid(message));
    }
    Ok(())
}

/// Anyone can publish an image under any name, and the newest match would boot.
fn check_image_owner(ami: &Reference) -> Result<()> {
    let names_its_source = |filter: &Filter| {
        let is_exact = |value: &String| match filter.name.as_str() {
            "owner-id" | "image-id" => !value.is_empty() && !value.contains(['*', '?']),
            // The alias `aws-marketplace` stands for every seller there.
            "owner-alias" => value == "amazon",
            _ => false,
        };
        !filter.values.is_empty() && filter.values.iter().all(is_exact)
    };
    let is_searched = given_id(ami).is_none() && !ami.filters.is_empty();
    if is_searched && !ami.filters.iter().any(names_its_source) {
        let fix = "add the filter owner-id with its publisher's account, or give ami.id";
        return Err(Fault::invalid(format!("ami.filters would match anyone's image; {fix}")));
    }
    Ok(())
}

/// The metadata service holds the enrolment token and the instance's role.
fn check_metadata_service(spec: &Spec) -> Result<()> {
    let asked = &spec.metadata_service_options.authentication;
    if asked.is_empty() || asked.eq_ignore_ascii_case("Required") {
        return Ok(());
    }
    let field = "metadataServiceOptions.authentication";
    Err(Fault::invalid(format!("{field} is {asked:?}, and IMDSv2 is required; write Required")))
}

pub async fn subnet(api: &Api, spec: &Spec) -> Result<Subnet> {
    let in_zone = filter("availability-zone", &spec.placement.availability_zone);
    let subnets = resolve::<Subnet>(api, &spec.subnet, in_zone).await?;
    only(subnets.found, &subnets.wanted)
}

/// The user's own.
pub async fn security_groups(api: &Api, spec: &Spec, vpc_id: &str) -> Result<Vec<SecurityGroup>> {
    let mut groups = Vec::new();
    for given in &spec.security_groups {
        groups.extend(resolve::<SecurityGroup>(api, given, filter("vpc-id", vpc_id)).await?.found);
    }
    Ok(groups)
}

/// `firewall` is the machine's cluster's, if Stockman has made one, with the machine's role in it.
pub async fn parameters(
    api: &Api,
    spec: &Spec,
    firewall: Option<(Parts<'_>, Role)>,
) -> Result<Parameters> {
    check_image_owner(&spec.ami)?;
    check_metadata_service(spec)?;
    check_region(api, spec).await?;
    let images = resolve::<Image>(api, &spec.ami, filter("state", "available")).await?.found;
    let newest = images.into_iter().max_by(|a, b| a.creation_date.cmp(&b.creation_date));
    let image = newest.unwrap_or_default();
    let subnet = subnet(api, spec).await?;
    let own_groups = security_groups(api, spec, &subnet.vpc_id).await?;
    let mut groups: BTreeSet<String> = own_groups.into_iter().map(|group| group.group_id).collect();
    if let Some((parts, role)) = firewall {
        groups.extend(parts.group_for(role, spec, &subnet).await?);
    }

    let is_confidential =
        spec.cpu_options.confidential_compute == "AMDEncryptedVirtualizationNestedPaging";
    let parameters = Parameters::of("ImageId", &image.image_id)
        .with("InstanceType", &spec.instance_type)
        .with("MinCount", 1)
        .with("MaxCount", 1)
        .with_given("KeyName", &spec.key_name)
        .with_given("IamInstanceProfile.Name", &spec.iam_instance_profile.id)
        .with_given("IamInstanceProfile.Arn", &spec.iam_instance_profile.arn)
        .with_given("Placement.AvailabilityZone", &subnet.availability_zone)
        .with_given("Placement.Tenancy", &spec.placement.tenancy)
        .with_given("Placement.GroupName", &spec.placement_group_name)
        .with_given("Placement.PartitionNumber", &spec.placement_group_partition.unwrap_or(0))
        .with("MetadataOptions.HttpEndpoint", "enabled")
        .with("MetadataOptions.HttpTokens", "required")
        // The reply with a session's token then ends at the node, and reaches no pod.
        .with("MetadataOptions.HttpPutResponseHopLimit", 1)
        // An account's default may turn this on, and EC2 then refuses the slashes in the cluster's tag.
        .with("MetadataOptions.InstanceMetadataTags", "disabled")
        .with_given(
            "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId",
            &spec.capacity_reservation_id,
        )
        .with_some("CpuOptions.AmdSevSnp", is_confidential.then_some("enabled"));
    let parameters = with_interface(parameters, spec, &subnet, &groups);
    let parameters = with_disks(parameters, spec, &image);
    with_market(with_host(parameters, spec)?, spec)
}

fn with_host(parameters: Parameters, spec: &Spec) -> Result<Parameters> {
    let Some(host) = &spec.placement.host else { return Ok(parameters) };
    let refuse = |field: &str, fix: &str| Err(Fault::invalid(format!("placement.{field}: {fix}")));
    let id = &host.dedicated_host.id;
    let affinity = match host.affinity.as_str() {
        _ if host.dedicated_host.allocation_strategy == "Dynamic" => {
            return refuse(
                "host.dedicatedHost",
                "Stockman allocates no host; allocate one, and give its id",
            );
        }
        _ if !["", "host"].contains(&spec.placement.tenancy.as_str()) => {
            return refuse("tenancy", "with placement.host, write host");
        }
        "DedicatedHost" if id.is_empty() => {
            return refuse("host.dedicatedHost.id", "it is missing; add it");
        }
        "DedicatedHost" => "host",
        "AnyAvailable" => "default",
        _ => return refuse("host.affinity", "write AnyAvailable or DedicatedHost"),
    };
    let tenancy = spec.placement.tenancy.is_empty().then_some("host");
    Ok(parameters
        .with_some("Placement.Tenancy", tenancy)
        .with("Placement.Affinity", affinity)
        .with_given("Placement.HostId", id))
}

fn with_interface(
    mut parameters: Parameters,
    spec: &Spec,
    subnet: &Subnet,
    groups: &BTreeSet<String>,
) -> Parameters {
    for (id, n) in groups.iter().zip(1..) {
        parameters = parameters.with(format!("{NIC}.SecurityGroupId.{n}"), id);
    }
    let is_efa = spec.network_interface_type == "EFA";
    parameters
        .with(format!("{NIC}.SubnetId"), &subnet.subnet_id)
        .with(format!("{NIC}.DeleteOnTermination"), true)
        .with(format!("{NIC}.DeviceIndex"), spec.device_index)
        .with_some(format!("{NIC}.AssociatePublicIpAddress"), spec.public_ip)
        .with_some(format!("{NIC}.InterfaceType"), is_efa.then_some("efa"))
}

fn with_disks(mut parameters: Parameters, spec: &Spec, image: &Image) -> Parameters {
    for (disk, n) in spec.block_devices.iter().zip(1..) {
        let at = |name: &str| format!("BlockDeviceMapping.{n}.{name}");
        let is_root = disk.device_name.is_empty();
        let device = if is_root { &image.root_device_name } else { &disk.device_name };
        parameters = parameters
            .with_given(at("DeviceName"), device)
            .with_given(at("VirtualName"), &disk.virtual_name)
            .with_some(at("NoDevice"), disk.no_device.as_ref().map(|_| ""));
        let Some(ebs) = &disk.ebs else { continue };
        // EC2 refuses it for other types, and a pool may have changed the template's type.
        let throughput = if ebs.volume_type.starts_with("gp3") { ebs.throughput_mib } else { 0 };
        let key = if ebs.kms_key.id.is_empty() { &ebs.kms_key.arn } else { &ebs.kms_key.id };
        parameters = parameters
            .with(at("Ebs.DeleteOnTermination"), true)
            .with_given(at("Ebs.VolumeSize"), &ebs.volume_size)
            .with_given(at("Ebs.VolumeType"), &ebs.volume_type)
            .with_given(at("Ebs.Iops"), &ebs.iops)
            .with_given(at("Ebs.Throughput"), &throughput)
            .with_some(at("Ebs.Encrypted"), ebs.encrypted)
            .with_given(at("Ebs.KmsKeyId"), key);
    }
    parameters
}

fn with_market(parameters: Parameters, spec: &Spec) -> Result<Parameters> {
    const TYPE: &str = "InstanceMarketOptions.MarketType";
    match (spec.market_type.as_str(), &spec.spot_market_options) {
        ("" | "OnDemand", None) => Ok(parameters),
        ("CapacityBlock", None) => Ok(parameters.with(TYPE, "capacity-block")),
        ("" | "Spot", spot) => {
            // With no price, EC2 charges at most that of an on-demand instance.
            let price = spot.as_ref().map(|spot| spot.max_price.as_str());
            let price = price.filter(|price| !["", "0"].contains(price));
            // A request that outlived its instance would start another, which nobody owns.
            Ok(parameters
                .with(TYPE, "spot")
                .with("InstanceMarketOptions.SpotOptions.SpotInstanceType", "one-time")
                .with("InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior", "terminate")
                .with_some("InstanceMarketOptions.SpotOptions.MaxPrice", price))
        }
        (other, _) => Err(Fault::invalid(format!(
            "marketType {other:?} is unknown, or does not go with spotMarketOptions"
        ))),
    }
}
