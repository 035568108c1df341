//! Keeps a file for each simulated machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::Ipv4Addr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stockman_api::{
    Digest, Fault, FaultKind, Instance, MachineId, Power, Site, StoreIdentity,
    agent::{LogChunk, LogRequest},
};
use stockman_disk as disk;

use crate::{
    Order, Provider, Result, addresses, faults::io_fault, provider::Factory,
    records_folder::RecordsFolder,
};

pub struct Sim {
    folder: RecordsFolder,
    /// False for as long as the folder has been away since the manager started.
    is_loaded: AtomicBool,
    /// By Machine uid. It mirrors the files in the folder.
    records: Mutex<BTreeMap<String, SimulatedMachine>>,
    taken: Mutex<BTreeSet<Ipv4Addr>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SimulatedMachine {
    site: Option<String>,
    instance: Instance,
}

impl Sim {
    /// A folder that is away fails each later call and not this one, so other Sites carry on.
    pub fn new(dir: PathBuf) -> io::Result<Self> {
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
                && let Ok(Some(record)) = disk::read_json::<SimulatedMachine>(&path)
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
            if let Some(record) = disk::read_json::<SimulatedMachine>(&self.path(machine))? {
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
impl Factory for Sim {
    async fn open(self: Arc<Self>, site: &Site) -> Result<Arc<dyn Provider>> {
        Ok(Arc::new(SimSite { sim: self, site: site.clone() }))
    }
}

struct SimSite {
    sim: Arc<Sim>,
    site: Site,
}

#[async_trait]
impl Provider for SimSite {
    async fn list(&self) -> Result<Vec<Instance>> {
        self.sim.load().map_err(io_fault)?;
        let records = self.sim.records.lock();
        let here = records.values().filter(|record| record.site == self.site.metadata.name);
        Ok(here.map(|record| record.instance.clone()).collect())
    }

    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        Ok(self.sim.find(machine).map_err(io_fault)?.into_iter().collect())
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        let machine = order.owner.machine.clone();
        if let Some(existing) = self.sim.find(&machine).map_err(io_fault)? {
            return Ok(existing);
        }
        disk::create_dir(&self.sim.folder.path, disk::PRIVATE).map_err(io_fault)?;
        self.sim.folder.mark().map_err(io_fault)?;
        let address = {
            let mut taken = self.sim.taken.lock();
            let address = addresses::first_free(
                addresses::subnet(&self.site, &order.resolved_spec.subnet)?,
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
        let record =
            SimulatedMachine { site: self.site.metadata.name.clone(), instance: instance.clone() };
        let path = self.sim.path(&machine);
        let copy = record.clone();
        let written = tokio::task::spawn_blocking(move || disk::write_json(&path, &copy)).await;
        if let Err(error) = written.map_err(io::Error::other).flatten() {
            self.sim.taken.lock().remove(&address);
            return Err(io_fault(error));
        }
        self.sim.records.lock().insert(machine.uid, record);
        Ok(instance)
    }

    /// A simulated machine never stops.
    async fn start(&self, _: &Instance) -> Result<()> {
        Ok(())
    }

    async fn reboot(&self, instance: &Instance) -> Result<()> {
        self.sim
            .edit(instance, |instance| instance.power = Power::Running { since: Timestamp::now() })
    }

    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()> {
        self.sim.edit(instance, |instance| instance.owner.store = store)
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        self.sim.ensure_writable()?;
        let mut records = self.sim.records.lock();
        disk::remove(&self.sim.path(&instance.owner.machine)).map_err(io_fault)?;
        if let Some(record) = records.remove(&instance.owner.machine.uid) {
            self.sim.taken.lock().remove(&record.instance.address);
        }
        Ok(())
    }

    async fn console(&self, _: &Instance, _: &LogRequest) -> Result<LogChunk> {
        Err(Fault::new(FaultKind::Invalid, "a simulated machine runs nothing, so it has no logs"))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::testing::{machine_id, order, site};

    fn open(dir: PathBuf) -> SimSite {
        SimSite { sim: Arc::new(Sim::new(dir).unwrap()), site: site("sim") }
    }

    #[tokio::test]
    async fn a_machine_is_made_once_outlasts_a_restart_and_frees_its_address() {
        let home = tempfile::tempdir().unwrap();
        let before = open(home.path().join("sim"));
        let first = before.create(order("a")).await.unwrap();
        assert_eq!(before.create(order("a")).await.unwrap(), first);
        before.reboot(&first).await.unwrap();
        before.release(&first).await.unwrap();

        let mut sim = open(home.path().join("sim"));
        let released = sim.list().await.unwrap().remove(0);
        assert_eq!(released.owner.store, StoreIdentity::nobody());
        assert_ne!(released.power, first.power);
        assert_ne!(sim.create(order("b")).await.unwrap().address, first.address);
        sim.delete(&released).await.unwrap();
        assert_eq!(sim.look_up(&machine_id("a")).await.unwrap(), []);
        assert_eq!(sim.create(order("c")).await.unwrap().address, first.address);

        sim.site.metadata.name = Some("other".to_owned());
        assert_eq!(sim.list().await.unwrap(), []);
    }

    #[tokio::test]
    async fn a_folder_that_is_away_is_no_empty_site_and_is_read_when_it_returns() {
        let home = tempfile::tempdir().unwrap();
        let dir = home.path().join("sim");
        let away = home.path().join("away");
        let before = open(dir.clone());
        let instance = before.create(order("a")).await.unwrap();
        fs::rename(&dir, &away).unwrap();

        let restarted = open(dir.clone());
        restarted.list().await.unwrap_err();
        restarted.look_up(&machine_id("a")).await.unwrap_err();
        for sim in [&before, &restarted] {
            sim.create(order("b")).await.unwrap_err();
            sim.reboot(&instance).await.unwrap_err();
            sim.delete(&instance).await.unwrap_err();
        }
        assert!(!dir.exists());

        fs::rename(&away, &dir).unwrap();
        assert_eq!(restarted.list().await.unwrap(), [instance]);
    }

    #[tokio::test]
    async fn a_damaged_record_stops_only_its_own_machine() {
        let home = tempfile::tempdir().unwrap();
        let before = open(home.path().join("sim"));
        let damaged = before.create(order("a")).await.unwrap();
        let sound = before.create(order("b")).await.unwrap();
        let path = before.sim.path(&machine_id("a"));
        let record = fs::read(&path).unwrap();
        fs::write(&path, "{").unwrap();

        let sim = open(home.path().join("sim"));
        assert_eq!(sim.list().await.unwrap(), [sound]);
        sim.look_up(&machine_id("a")).await.unwrap_err();
        fs::write(&path, record).unwrap();
        assert_eq!(sim.look_up(&machine_id("a")).await.unwrap(), [damaged]);
    }
}
