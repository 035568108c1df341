//! Keeps a volume to one machine at a time, with no manager and no clock.
//!
//! A volume names the boot that holds it. Only that boot gives it up, unless its lock shows that it
//! has ended. A machine that has only hung, or lost its network, keeps its volumes.

use std::{fs::TryLockError, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use stockman_api::{agent::BOOTS, validation::dns_label};
use stockman_disk as disk;

use super::image;

/// The kernel frees process 1's lock a moment before it has ended the other processes.
const LAST_BREATH: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Shared {
    pub folder: PathBuf,
    pub boot: String,
    pub node: String,
}

/// A boot's id and its node.
type Holder = (String, String);

impl Shared {
    /// Its folder, and a lock on that. `None` if it has been deleted.
    fn open(&self, volume: &str) -> Result<Option<(PathBuf, fs_err::File)>> {
        dns_label("volumeHandle", volume, 63)?;
        let folder = self.folder.join(volume);
        let Some(turn) = disk::optional(fs_err::File::open(&folder))? else { return Ok(None) };
        turn.lock()?;
        Ok(Some((folder, turn)))
    }

    fn runs(&self, boot: &str) -> Result<bool> {
        match fs_err::File::open(self.folder.join(BOOTS).join(boot))?.file().try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Mounts it if it has an image, and returns the folder of its data.
    pub fn take(&self, volume: &str) -> Result<PathBuf> {
        let (folder, _turn) = self.open(volume)?.context("the volume's data has been deleted")?;
        let record = folder.join("holder.json");
        if let Some((boot, node)) =
            disk::read_json::<Holder>(&record)?.filter(|(boot, _)| *boot != self.boot)
        {
            if self.runs(&boot)? {
                bail!("the volume is in use on node {node}");
            }
            std::thread::sleep(LAST_BREATH);
        }
        disk::write_json(&record, &(&self.boot, &self.node))?;
        image::stage(&folder)
    }

    pub fn give_up(&self, volume: &str) -> Result<()> {
        let opened = self.open(volume)?;
        // The image of a deleted volume takes up its space until it is unmounted.
        image::unstage(&self.folder.join(volume))?;
        let Some((folder, _turn)) = opened else { return Ok(()) };
        let record = folder.join("holder.json");
        if disk::read_json::<Holder>(&record)?.is_some_and(|(boot, _)| boot == self.boot) {
            disk::remove(&record)?;
        }
        Ok(())
    }
}
