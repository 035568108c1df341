//! The empty disks that a clone gets beside its template's.

use stockman_api::Fault;

use super::{
    devices::{DEVICES, first_disk},
    soap::Object,
    spec::DataDisk,
};
use crate::{
    Result,
    cloud::xml::{Paths, leaf},
};

/// A SCSI controller takes this unit for itself.
const CONTROLLERS_UNIT: u32 = 7;
const UNITS: u32 = 30;

/// The changes that add them, on the controller of the template's first disk. They are part of the
/// clone's own call, so that no retry adds them twice.
pub fn changes(template: &Object, wanted: &[DataDisk]) -> Result<String> {
    let controller =
        first_disk(template).map(|disk| disk.text("controllerKey")).unwrap_or_default();
    let devices = template.all(DEVICES, "VirtualDevice");
    let is_taken = |unit: &u32| {
        devices.iter().any(|device| {
            device.text("controllerKey") == controller
                && device.text("unitNumber") == unit.to_string()
        })
    };
    let mut units = (0..UNITS).filter(|unit| *unit != CONTROLLERS_UNIT && !is_taken(unit));
    let mut changes = String::new();
    for (disk, key) in wanted.iter().zip(100_i32..) {
        let refuse = |fix: &str| Fault::invalid(format!("dataDisks: {:?}: {fix}", disk.name));
        let provisioning = match disk.provisioning_mode.as_str() {
            "" => String::new(),
            "Thin" => leaf("thinProvisioned", true),
            "Thick" => leaf("thinProvisioned", false),
            "EagerlyZeroed" => leaf("thinProvisioned", false) + &leaf("eagerlyScrub", true),
            _ => return Err(refuse("write Thin, Thick or EagerlyZeroed as its provisioningMode")),
        };
        if disk.size_gib == 0 {
            return Err(refuse("give it a sizeGiB"));
        }
        let unit = units.next().filter(|_| !controller.is_empty());
        let unit = unit.ok_or_else(|| {
            refuse("the template's disk controller has no room for it; list fewer")
        })?;
        let backing = format!(
            r#"<backing xsi:type="VirtualDiskFlatVer2BackingInfo"><fileName></fileName><diskMode>persistent</diskMode>{provisioning}</backing>"#
        );
        let place = leaf("controllerKey", &controller) + &leaf("unitNumber", unit);
        changes += &format!(
            r#"<deviceChange><operation>add</operation><fileOperation>create</fileOperation><device xsi:type="VirtualDisk">{}{backing}{place}{}</device></deviceChange>"#,
            leaf("key", -key),
            leaf("capacityInKB", u64::from(disk.size_gib) << 20),
        );
    }
    Ok(changes)
}
