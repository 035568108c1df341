//! Simulated machines: a record for each, and no process.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::Ipv4Addr,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stockman_api::{
    Cidr, Digest, Fault, FaultKind, Instance, MachineId, Power, Site, StoreIdentity,
    agent::{LogChunk, LogRequest},
};
use stockman_disk as disk;

use crate::{Order, Provider, RecordsFolder, Result, addresses, io_fault};

/// Set aside for benchmarks by RFC 2544. No packet for it leaves a cluster.
pub const RANGE: Cidr = Cidr(ipnet::Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15));

pub struct Sim {
    folder: RecordsFolder,
    /// False for as long as the folder has been away since the manager started.
    is_loaded: AtomicBool,
    /// By Machine uid. It mirrors the files in the folder.
    records: Mutex<BTreeMap<String, Record>>,
    taken: Mutex<BTreeSet<Ipv4Addr>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    site: Option<String>,
    instance: Instance,
}

impl Sim {
    /// A folder that is away fails each later call and not this one, so other Sites carry on.
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        let folder = RecordsFolder::new(&dir, dir.clone());
        if folder.ensure_present().is_ok() {
            disk::create_dir(&dir, disk::PRIVATE)?;
        }
        let is_loaded = AtomicBool::new(false);
        Ok(Self { folder, is_loaded, records: Mutex::default(), taken: Mutex::default() })
    }

    fn load(&self) -> io::Result<()> {
        let mut records = self.records.lock();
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
                records.insert(record.instance.owner.machine.uid.clone(), record);
            }
        }
        if records.is_empty() {
            self.folder.ensure_present()?;
        } else {
            // A full disk must not hide the machines, and the next creation tries again.
            self.folder.mark().ok();
        }
        self.is_loaded.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Reads the disk again for a Machine that it does not know, since its record may have returned.
    fn find(&self, machine: &MachineId) -> io::Result<Option<Instance>> {
        self.load()?;
        let mut records = self.records.lock();
        if !records.contains_key(&machine.uid) {
            self.folder.ensure_present()?;
            if let Some(record) = disk::read_json::<Record>(&self.path(machine))? {
                self.taken.lock().insert(record.instance.address);
                records.insert(machine.uid.clone(), record);
            }
        }
        Ok(records.get(&machine.uid).map(|record| record.instance.clone()))
    }

    fn ensure_writable(&self) -> Result<()> {
        self.load().and_then(|()| self.folder.ensure_present()).map_err(io_fault)
    }

    fn edit(&self, instance: &Instance, change: impl FnOnce(&mut Instance)) -> Result<()> {
        self.ensure_writable()?;
        let mut records = self.records.lock();
        let Some(record) = records.get_mut(&instance.owner.machine.uid) else { return Ok(()) };
        change(&mut record.instance);
        disk::write_json(&self.path(&instance.owner.machine), record).map_err(io_fault)
    }

    fn path(&self, machine: &MachineId) -> PathBuf {
        self.folder.path.join(format!("{}.json", Digest::of(&machine.uid)))
    }
}

#[async_trait]
impl Provider for Sim {
    async fn list(&self, site: &Site) -> Result<Vec<Instance>> {
        self.load().map_err(io_fault)?;
        let records = self.records.lock();
        let here = records.values().filter(|record| record.site == site.metadata.name);
        Ok(here.map(|record| record.instance.clone()).collect())
    }

    async fn look_up(&self, _: &Site, machine: &MachineId) -> Result<Vec<Instance>> {
        Ok(self.find(machine).map_err(io_fault)?.into_iter().collect())
    }

    async fn create(&self, site: &Site, order: Order) -> Result<Instance> {
        let machine = order.owner.machine.clone();
        if let Some(existing) = self.find(&machine).map_err(io_fault)? {
            return Ok(existing);
        }
        disk::create_dir(&self.folder.path, disk::PRIVATE).map_err(io_fault)?;
        self.folder.mark().map_err(io_fault)?;
        let address = {
            let mut taken = self.taken.lock();
            let address = addresses::first_free(
                addresses::subnet(site, &order.resolved_spec.subnet)?,
                &taken,
            )?;
            taken.insert(address);
            address
        };
        let now = Timestamp::now();
        let instance = Instance {
            provider_id: format!("stockman-sim:///{}", machine.uid),
            owner: order.owner,
            address,
            created: now,
            power: Power::Running { since: now },
        };
        let record = Record { site: site.metadata.name.clone(), instance: instance.clone() };
        let (path, copy) = (self.path(&machine), record.clone());
        let written = tokio::task::spawn_blocking(move || disk::write_json(&path, &copy)).await;
        if let Err(error) = written.map_err(io::Error::other).flatten() {
            self.taken.lock().remove(&address);
            return Err(io_fault(error));
        }
        self.records.lock().insert(machine.uid, record);
        Ok(instance)
    }

    /// A simulated machine never stops.
    async fn start(&self, _: &Site, _: &Instance) -> Result<()> {
        Ok(())
    }

    async fn reboot(&self, _: &Site, instance: &Instance) -> Result<()> {
        self.edit(instance, |instance| instance.power = Power::Running { since: Timestamp::now() })
    }

    async fn retag(&self, _: &Site, instance: &Instance, store: StoreIdentity) -> Result<()> {
        self.edit(instance, |instance| instance.owner.store = store)
    }

    async fn delete(&self, _: &Site, instance: &Instance) -> Result<()> {
        self.ensure_writable()?;
        let mut records = self.records.lock();
        disk::remove(&self.path(&instance.owner.machine)).map_err(io_fault)?;
        if let Some(record) = records.remove(&instance.owner.machine.uid) {
            self.taken.lock().remove(&record.instance.address);
        }
        Ok(())
    }

    async fn console(&self, _: &Site, _: &Instance, _: &LogRequest) -> Result<LogChunk> {
        Err(Fault::new(FaultKind::Invalid, "a simulated machine runs nothing, so it has no logs"))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::testing::{machine_id, order, site};

    #[tokio::test]
    async fn a_folder_that_is_away_is_no_empty_site_and_is_read_when_it_returns() {
        let (home, site) = (tempfile::tempdir().unwrap(), site("sim"));
        let (dir, away) = (home.path().join("sim"), home.path().join("away"));
        let before = Sim::open(dir.clone()).unwrap();
        let instance = before.create(&site, order("a")).await.unwrap();
        fs::rename(&dir, &away).unwrap();

        let restarted = Sim::open(dir.clone()).unwrap();
        restarted.list(&site).await.unwrap_err();
        restarted.look_up(&site, &machine_id("a")).await.unwrap_err();
        for sim in [&before, &restarted] {
            sim.create(&site, order("b")).await.unwrap_err();
            sim.reboot(&site, &instance).await.unwrap_err();
            sim.delete(&site, &instance).await.unwrap_err();
        }
        assert!(!dir.exists());

        fs::rename(&away, &dir).unwrap();
        assert_eq!(restarted.list(&site).await.unwrap(), [instance]);
    }

    #[tokio::test]
    async fn a_damaged_record_stops_only_its_own_machine() {
        let (home, site) = (tempfile::tempdir().unwrap(), site("sim"));
        let before = Sim::open(home.path().join("sim")).unwrap();
        let damaged = before.create(&site, order("a")).await.unwrap();
        let sound = before.create(&site, order("b")).await.unwrap();
        let path = before.path(&machine_id("a"));
        let record = fs::read(&path).unwrap();
        fs::write(&path, "{").unwrap();

        let sim = Sim::open(home.path().join("sim")).unwrap();
        assert_eq!(sim.list(&site).await.unwrap(), [sound]);
        sim.look_up(&site, &machine_id("a")).await.unwrap_err();
        fs::write(&path, record).unwrap();
        assert_eq!(sim.look_up(&site, &machine_id("a")).await.unwrap(), [damaged]);
    }
}
