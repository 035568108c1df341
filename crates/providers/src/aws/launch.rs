//! The parameters of `RunInstances`, with every reference resolved, and load balancers.

use stockman_api::{
    Fault,
    native::aws::{Reference, Spec},
};

use super::{
    Aws,
    api::{CLASSIC_BALANCERS, Parameters, filter, one},
};
use crate::{
    Result,
    cloud::{
        only,
        xml::{Element, Paths},
    },
};

const NIC: &str = "NetworkInterface.1";

/// A kind of resource: what it is called, how it is listed, and its id's filter.
struct Kind(&'static str, &'static str, &'static str, &'static str);

const IMAGE: Kind = Kind("ami", "DescribeImages", "imagesSet/item", "image-id");
const SUBNET: Kind = Kind("subnet", "DescribeSubnets", "subnetSet/item", "subnet-id");
const GROUP: Kind =
    Kind("security group", "DescribeSecurityGroups", "securityGroupInfo/item", "group-id");

/// A balancer that an instance can be registered with.
pub enum Target {
    Classic(String),
    Group(String),
}

impl Aws {
    /// At least one. `within` narrows it further.
    async fn resolve(
        &self,
        Kind(what, action, path, id): Kind,
        given: &Reference,
        within: (&str, &str),
    ) -> Result<(Vec<Element>, String)> {
        let named = if given.id.is_empty() {
            given.arn.rsplit('/').next().unwrap_or_default()
        } else {
            &given.id
        };
        let mut filters =
            if named.is_empty() { given.filters.clone() } else { vec![filter(id, named)] };
        if filters.is_empty() {
            return Err(Fault::invalid(format!("no {what} is named; give its id, arn or filters")));
        }
        filters.extend((!within.1.is_empty()).then(|| filter(within.0, within.1)));
        let terms: Vec<String> =
            filters.iter().map(|own| format!("{}={}", own.name, own.values.join("|"))).collect();
        let wanted = format!("{what} with {}", terms.join(", "));
        let found = self.describe(action, Parameters::default().filtered(&filters), path).await?;
        if found.is_empty() {
            Err(Fault::invalid(format!("the cloud has no {wanted}")))
        } else {
            Ok((found, wanted))
        }
    }

    pub(super) async fn launch_parameters(&self, spec: &Spec) -> Result<Parameters> {
        let (place, region) = (&spec.placement, self.region());
        if !place.region.is_empty() && place.region != region {
            return Err(Fault::invalid(format!(
                "placement.region is {}, and its Site is in {region}",
                place.region
            )));
        }
        let types = Parameters::default().filtered([&filter("instance-type", &spec.instance_type)]);
        let offered = self
            .describe("DescribeInstanceTypeOfferings", types, "instanceTypeOfferingSet/item")
            .await?;
        offered.first().ok_or(Fault::invalid(format!(
            "{region} has no instance type {:?}",
            spec.instance_type
        )))?;
        let (images, _) = self.resolve(IMAGE, &spec.ami, ("state", "available")).await?;
        let image = images
            .into_iter()
            .max_by_key(|image| image.text("creationDate"))
            .unwrap_or(Element::new(""));
        let (subnets, wanted) = self
            .resolve(SUBNET, &spec.subnet, ("availability-zone", &place.availability_zone))
            .await?;
        let subnet = only(subnets, &wanted)?;

        let profile = &spec.iam_instance_profile;
        let mut own = one("ImageId", image.text("imageId"))
            .with("InstanceType", &spec.instance_type)
            .with("MinCount", 1)
            .with("MaxCount", 1)
            .with("KeyName", &spec.key_name)
            .with("IamInstanceProfile.Name", &profile.id)
            .with("IamInstanceProfile.Arn", &profile.arn)
            .with("Placement.AvailabilityZone", subnet.text("availabilityZone"))
            .with("Placement.Tenancy", &place.tenancy)
            .with("Placement.GroupName", &spec.placement_group_name)
            .with("Placement.PartitionNumber", spec.placement_group_partition.unwrap_or(0))
            .with(
                "MetadataOptions.HttpTokens",
                spec.metadata_service_options.authentication.to_lowercase(),
            )
            .with(
                "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId",
                &spec.capacity_reservation_id,
            )
            .with(format!("{NIC}.SubnetId"), subnet.text("subnetId"))
            .with(format!("{NIC}.DeleteOnTermination"), true)
            .with(
                format!("{NIC}.AssociatePublicIpAddress"),
                spec.public_ip.map_or(String::new(), |own| own.to_string()),
            )
            .with(
                format!("{NIC}.InterfaceType"),
                if spec.network_interface_type == "EFA" { "efa" } else { "" },
            );
        own.0.push((format!("{NIC}.DeviceIndex"), spec.device_index.to_string()));
        if spec.cpu_options.confidential_compute == "AMDEncryptedVirtualizationNestedPaging" {
            own = own.with("CpuOptions.AmdSevSnp", "enabled");
        }
        let mut groups = std::collections::BTreeSet::new();
        for given in &spec.security_groups {
            let (found, _) = self.resolve(GROUP, given, ("vpc-id", &subnet.text("vpcId"))).await?;
            groups.extend(found.iter().map(|group| group.text("groupId")));
        }
        let own = groups
            .iter()
            .zip(1..)
            .fold(own, |own, (id, n)| own.with(format!("{NIC}.SecurityGroupId.{n}"), id));
        market(disks(own, spec, &image.text("rootDeviceName")), spec)
    }

    pub(super) async fn targets(&self, spec: &Spec) -> Result<Vec<Target>> {
        let mut targets = Vec::new();
        for balancer in &spec.load_balancers {
            if balancer.r#type == "classic" {
                self.call(
                    CLASSIC_BALANCERS,
                    "DescribeLoadBalancers",
                    one("LoadBalancerNames.member.1", &balancer.name),
                )
                .await?;
                targets.push(Target::Classic(balancer.name.clone()));
                continue;
            }
            let found = self
                .balancers("DescribeLoadBalancers", one("Names.member.1", &balancer.name))
                .await?;
            let arn =
                found.text("DescribeLoadBalancersResult/LoadBalancers/member/LoadBalancerArn");
            let groups =
                self.balancers("DescribeTargetGroups", one("LoadBalancerArn", arn)).await?;
            for group in groups.all("DescribeTargetGroupsResult/TargetGroups/member") {
                // AWS drops an instance from these as it ends. An address would stay, and lead to its next holder.
                if group.text("TargetType") != "instance" {
                    return Err(Fault::invalid(format!(
                        "load balancer {} needs target groups of type instance",
                        balancer.name
                    )));
                }
                targets.push(Target::Group(group.text("TargetGroupArn")));
            }
        }
        Ok(targets)
    }

    pub(super) async fn register(&self, target: &Target, id: &str) -> Result<()> {
        match target {
            Target::Group(arn) => {
                self.balancers(
                    "RegisterTargets",
                    one("TargetGroupArn", arn).with("Targets.member.1.Id", id),
                )
                .await
            }
            Target::Classic(name) => {
                let parameters =
                    one("LoadBalancerName", name).with("Instances.member.1.InstanceId", id);
                self.call(CLASSIC_BALANCERS, "RegisterInstancesWithLoadBalancer", parameters).await
            }
        }
        .map(drop)
    }
}

fn disks(mut own: Parameters, spec: &Spec, root: &str) -> Parameters {
    for (disk, n) in spec.block_devices.iter().zip(1..) {
        let at = |name: &str| format!("BlockDeviceMapping.{n}.{name}");
        own = own.with(
            at("DeviceName"),
            if disk.device_name.is_empty() { root } else { &disk.device_name },
        );
        own = own.with(at("VirtualName"), &disk.virtual_name);
        own.0.extend(disk.no_device.is_some().then(|| (at("NoDevice"), String::new())));
        let Some(ebs) = &disk.ebs else { continue };
        own = own
            .with(at("Ebs.DeleteOnTermination"), true)
            .with(at("Ebs.VolumeSize"), ebs.volume_size)
            .with(at("Ebs.VolumeType"), &ebs.volume_type)
            .with(at("Ebs.Iops"), ebs.iops)
            .with(at("Ebs.Throughput"), ebs.throughput)
            .with(at("Ebs.Encrypted"), ebs.encrypted.map_or(String::new(), |own| own.to_string()))
            .with(
                at("Ebs.KmsKeyId"),
                if ebs.kms_key.id.is_empty() { &ebs.kms_key.arn } else { &ebs.kms_key.id },
            );
    }
    own
}

fn market(own: Parameters, spec: &Spec) -> Result<Parameters> {
    const TYPE: &str = "InstanceMarketOptions.MarketType";
    match (spec.market_type.as_str(), &spec.spot_market_options) {
        ("" | "OnDemand", None) => Ok(own),
        ("CapacityBlock", None) => Ok(own.with(TYPE, "capacity-block")),
        // A request that outlived its instance would start another, which nobody owns.
        ("" | "Spot", spot) => Ok(own
            .with(TYPE, "spot")
            .with("InstanceMarketOptions.SpotOptions.SpotInstanceType", "one-time")
            .with("InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior", "terminate")
            .with(
                "InstanceMarketOptions.SpotOptions.MaxPrice",
                spot.as_ref().map_or("", |spot| &spot.max_price),
            )),
        (other, _) => Err(Fault::invalid(format!(
            "marketType {other:?} is unknown, or does not go with spotMarketOptions"
        ))),
    }
}
