//! EC2 deletes each attached volume that has `DeleteOnTermination`, whoever made it.

use jiff::{SignedDuration, Timestamp};

use super::{Aws, api::one, tags_of};
use crate::{
    Result,
    cloud::{
        tags,
        xml::{Element, Paths},
    },
};

/// The volumes of a launch are attached together, and no other can be until the instance runs.
const LAUNCH: SignedDuration = SignedDuration::from_secs(5);

/// The devices whose volumes were attached after the launch, or after the adoption, and would be
/// deleted with the instance.
fn foreign_devices(described: &Element) -> Vec<String> {
    let attached = |mapping: &Element| mapping.text("ebs/attachTime").parse::<Timestamp>().ok();
    let (mappings, pairs) = (described.all("blockDeviceMapping/item"), tags_of(described));
    let launched = mappings.iter().copied().filter_map(attached).min();
    let adopted = pairs.get(tags::CREATED).filter(|_| pairs.contains_key(tags::ADOPTED));
    let own_until = launched
        .and_then(|time| time.checked_add(LAUNCH).ok())
        .max(adopted.and_then(|time| time.parse().ok()));
    let is_foreign = |mapping: &&Element| {
        mapping.text("ebs/deleteOnTermination") == "true"
            && mapping.text("deviceName") != described.text("rootDeviceName")
            && attached(mapping) > own_until
    };
    mappings.into_iter().filter(is_foreign).map(|mapping| mapping.text("deviceName")).collect()
}

impl Aws {
    pub(super) async fn keep_foreign_volumes(&self, described: &Element) -> Result<()> {
        for device in foreign_devices(described) {
            let parameters = one("InstanceId", described.text("instanceId"))
                .with("BlockDeviceMapping.1.DeviceName", device)
                .with("BlockDeviceMapping.1.Ebs.DeleteOnTermination", false);
            self.ec2("ModifyInstanceAttribute", parameters).await?;
        }
        Ok(())
    }
}
