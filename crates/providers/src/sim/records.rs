//! Keeps a file for each simulated machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::Ipv4Addr,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stockman_api::{Digest, Instance, MachineId, MachineUid, Subnet, agent::Sensitive};
use stockman_disk as disk;

use crate::{Result, addresses, faults::io_fault, records_folder::RecordsFolder};

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub site: Option<String>,
    pub instance: Instance,
    /// Its agent's private key. A record that has none gets one when its machine next boots.
    #[serde(default)]
    pub key: Option<Sensitive>,
}

pub struct Records {
    folder: RecordsFolder,
    /// False for as long as the folder has been away since the manager started.
    is_loaded: AtomicBool,
    /// It mirrors the files in the folder.
    known: Mutex<BTreeMap<MachineUid, Record>>,
    taken: Mutex<BTreeSet<Ipv4Addr>>,
}

impl Records {
    /// A folder that is away fails each later call and not this one, so other Sites carry on.
    pub fn new(dir: PathBuf) -> io::Result<Self> {
        let folder = RecordsFolder::new(&dir, dir.clone());
        if folder.ensure_present().is_ok() {
            disk::create_dir(&dir, disk::PRIVATE)?;
        }
        let is_loaded = AtomicBool::new(false);
        Ok(Self { folder, is_loaded, known: Mutex::default(), taken: Mutex::default() })
    }

    fn load(&self) -> io::Result<()> {
        let mut known = self.known.lock();
        if self.is_loaded.load(Ordering::Relaxed) {
            return Ok(());
        }
        for entry in disk::optional(fs_err::read_dir(&self.folder.path))?.into_iter().flatten() {
            let path = entry?.path();
            // A damaged record is reported by the look-up of its own Machine.
            if path.extension().is_some_and(|extension| extension == "json")
                && let Ok(Some(record)) = disk::read_json::<Record>(&path)
            {
                self.taken.lock().insert(record.instance.address);
                known.insert(record.instance.owner.machine.uid.clone(), record);
            }
        }
        if known.is_empty() {
            self.folder.ensure_present()?;
        } else {
            // A full disk must not hide the machines, and the next creation tries again.
            self.folder.mark().ok();
        }
        self.is_loaded.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.known.lock().len()
    }

    pub fn on_site(&self, site: &Option<String>) -> io::Result<Vec<Instance>> {
        self.load()?;
        let known = self.known.lock();
        let here = known.values().filter(|record| record.site == *site);
        Ok(here.map(|record| record.instance.clone()).collect())
    }

    /// Reads the disk again for a Machine that it does not know, since its record may have returned.
    pub fn find(&self, machine: &MachineId) -> io::Result<Option<Record>> {
        self.load()?;
        let mut known = self.known.lock();
        if !known.contains_key(&machine.uid) {
            self.folder.ensure_present()?;
            if let Some(record) = disk::read_json::<Record>(&self.path(machine))? {
                self.taken.lock().insert(record.instance.address);
                known.insert(machine.uid.clone(), record);
            }
        }
        Ok(known.get(&machine.uid).cloned())
    }

    /// Stores the record that `make` gives for the subnet's first free address.
    pub fn add(&self, subnet: &Subnet, make: impl FnOnce(Ipv4Addr) -> Record) -> Result<Instance> {
        disk::create_dir(&self.folder.path, disk::PRIVATE).map_err(io_fault)?;
        self.folder.mark().map_err(io_fault)?;
        let address = {
            let mut taken = self.taken.lock();
            let address = addresses::first_free(subnet, &taken)?;
            taken.insert(address);
            address
        };
        let record = make(address);
        let instance = record.instance.clone();
        if let Err(error) = disk::write_json(&self.path(&instance.owner.machine), &record) {
            self.taken.lock().remove(&address);
            return Err(io_fault(error));
        }
        self.known.lock().insert(instance.owner.machine.uid.clone(), record);
        Ok(instance)
    }

    /// Returns the record as it then is, or `None` if there is none. A failure changes nothing.
    pub fn edit(
        &self,
        machine: &MachineId,
        change: impl FnOnce(&mut Record),
    ) -> io::Result<Option<Record>> {
        self.ensure_writable()?;
        let mut known = self.known.lock();
        let Some(mut record) = known.get(&machine.uid).cloned() else { return Ok(None) };
        change(&mut record);
        disk::write_json(&self.path(machine), &record)?;
        known.insert(machine.uid.clone(), record.clone());
        Ok(Some(record))
    }

    pub fn remove(&self, machine: &MachineId) -> io::Result<()> {
        self.ensure_writable()?;
        let mut known = self.known.lock();
        disk::remove(&self.path(machine))?;
        if let Some(record) = known.remove(&machine.uid) {
            self.taken.lock().remove(&record.instance.address);
        }
        Ok(())
    }

    /// Unlike [`Self::find`], this never reads the disk.
    pub fn instance(&self, machine: &MachineId) -> Option<Instance> {
        Some(self.known.lock().get(&machine.uid)?.instance.clone())
    }

    fn ensure_writable(&self) -> io::Result<()> {
        self.load()?;
        self.folder.ensure_present()
    }

    pub fn path(&self, machine: &MachineId) -> PathBuf {
        self.folder.path.join(format!("{}.json", Digest::of(machine.uid.as_str())))
    }
}
