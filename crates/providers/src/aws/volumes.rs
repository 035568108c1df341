//! EC2 deletes each attached volume that has `DeleteOnTermination`, whoever made it.

use jiff::SignedDuration;

use super::{
    api::Service,
    messages::{BlockDevice, Ec2Instance},
    parameters::Parameters,
    session::Aws,
};
use crate::{Result, cloud::tags};

/// The volumes of a launch are attached together, and no other can be until the instance runs.
const LAUNCH: SignedDuration = SignedDuration::from_secs(5);

/// The devices whose volumes were attached after the launch, or after the adoption, and would be
/// deleted with the instance.
fn foreign_devices(described: &Ec2Instance) -> Vec<&BlockDevice> {
    let devices = &described.block_device_mapping.items;
    let pairs = described.tags();
    let launched = devices.iter().filter_map(|device| device.ebs.attach_time).min();
    let adopted = pairs.get(tags::CREATED).filter(|_| pairs.contains_key(tags::ADOPTED));
    let owned_until = launched
        .and_then(|time| time.checked_add(LAUNCH).ok())
        .max(adopted.and_then(|time| time.parse().ok()));
    let is_foreign = |device: &&BlockDevice| {
        device.ebs.delete_on_termination == Some(true)
            && device.device_name != described.root_device_name
            && device.ebs.attach_time > owned_until
    };
    devices.iter().filter(is_foreign).collect()
}

impl Aws {
    pub(super) async fn keep_foreign_volumes(&self, described: &Ec2Instance) -> Result<()> {
        for device in foreign_devices(described) {
            let parameters = Parameters::of("InstanceId", &described.instance_id)
                .with("BlockDeviceMapping.1.DeviceName", &device.device_name)
                .with("BlockDeviceMapping.1.Ebs.DeleteOnTermination", false);
            self.api.act(Service::Ec2, "ModifyInstanceAttribute", parameters).await?;
        }
        Ok(())
    }
}
