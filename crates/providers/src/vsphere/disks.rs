//! Destroying a virtual machine destroys every disk that it has, so those that Stockman did not
//! make are detached first.

use stockman_api::Fault;

use super::{
    clone,
    devices::{self, DEVICES},
    session::VSphere,
    soap::{Managed, Object},
    virtual_machine::{SETTINGS, settings_of},
};
use crate::Result;
use crate::cloud::xml::{Element, Paths, leaf};

/// The setting that lists the disks that the clone was made with.
pub const OWN_DISKS: &str = "stockman-disks";
const CONFIG_FILE: &str = "config.files.vmPathName";
const SNAPSHOTS: &str = "snapshot";

/// Unlike its file's name, this lasts through snapshots and moves to another datastore.
fn fingerprint(disk: &Element) -> String {
    format!("{}:{}", disk.text("key"), disk.text("backing/uuid").replace(' ', ""))
}

/// The value of [`OWN_DISKS`] for a new clone.
pub fn fingerprints(machine: &Object) -> String {
    devices::disks(machine).into_iter().map(fingerprint).collect::<Vec<_>>().join(",")
}

/// Of a path like `[datastore] folder/file`.
fn folder(path: &str) -> Option<&str> {
    Some(path.split_once(']')?.1.trim_start().rsplit_once('/')?.0)
}

/// Of a machine that was adopted, or made by an earlier release, only the first disk counts as its own.
fn foreign(machine: &Object) -> Vec<&Element> {
    let mut disks = devices::disks(machine);
    let config_file = machine.text(CONFIG_FILE);
    let first = disks.first().copied().map(fingerprint);
    let owned = settings_of(machine).remove(OWN_DISKS).or(first).unwrap_or_default();
    disks.retain(|disk| {
        let is_own = owned.split(',').any(|listed| listed == fingerprint(disk))
            && disk.all("vDiskId").is_empty()
            && folder(&disk.text("backing/fileName")) == folder(&config_file);
        !is_own
    });
    disks
}

impl VSphere {
    /// Succeeds only if the machine is left with no disk but its own.
    pub(super) async fn detach_foreign_disks(&self, machine: &Managed) -> Result<()> {
        let properties = [DEVICES, SETTINGS, CONFIG_FILE, SNAPSHOTS];
        let before = self.soap.read(machine, &properties).await?;
        for disk in foreign(&before) {
            // A snapshot would still refer to the disk after it was detached.
            if !before.all(SNAPSHOTS, "rootSnapshotList").is_empty() {
                return Err(Fault::transient(format!(
                    "a snapshot may hold {}, which Stockman did not make; delete the virtual machine's snapshots",
                    disk.text("backing/fileName")
                )));
            }
            if disk.all("vDiskId").is_empty() {
                // With no `fileOperation`, the disk's files stay.
                let device: String = disk.elements().map(clone::copy).collect();
                let change = format!(
                    r#"<deviceChange><operation>remove</operation><device xsi:type="VirtualDisk">{device}</device></deviceChange>"#
                );
                self.configure(machine, &change).await?;
            } else {
                let id = format!("<diskId>{}</diskId>", leaf("id", disk.text("vDiskId/id")));
                self.soap.run("DetachDisk", machine, &id).await?;
            }
        }
        match foreign(&self.soap.read(machine, &properties).await?).first() {
            Some(disk) => Err(Fault::transient(format!(
                "{} is still attached",
                disk.text("backing/fileName")
            ))),
            None => Ok(()),
        }
    }
}
