//! A copy of each machine's address outside its own folder, so that the address is not handed out
//! again while that folder is away.

use std::{
    collections::BTreeMap,
    io,
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use stockman_disk as disk;

/// The folder that holds a file for each machine.
pub struct Leases(pub PathBuf);

impl Leases {
    /// By the name of the machine's folder. One that cannot be read is left out.
    pub fn all(&self) -> io::Result<BTreeMap<String, Ipv4Addr>> {
        let mut leases = BTreeMap::new();
        for entry in disk::optional(fs_err::read_dir(&self.0))?.into_iter().flatten() {
            let entry = entry?;
            let text = fs_err::read_to_string(entry.path()).unwrap_or_default();
            if let Ok(address) = text.parse() {
                leases.insert(entry.file_name().to_string_lossy().into_owned(), address);
            }
        }
        Ok(leases)
    }

    /// Fails if the folder is away, where `disk::write` would make it afresh.
    pub fn write(&self, machine_name: &Path, address: Ipv4Addr) -> io::Result<()> {
        let path = self.0.join(machine_name);
        let text = address.to_string();
        if fs_err::read_to_string(&path).is_ok_and(|old| old == text) {
            return Ok(());
        }
        fs_err::write(&path, text)?;
        disk::hand_over(&path)
    }

    pub fn remove(&self, machine_name: &Path) -> io::Result<()> {
        disk::remove(&self.0.join(machine_name))
    }
}
