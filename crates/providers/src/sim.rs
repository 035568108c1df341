//! Simulated machines: a record for each, and no process.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::Ipv4Addr,
    path::PathBuf,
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

use crate::{Order, Provider, Result, addresses, io_fault};

/// Set aside for benchmarks by RFC 2544. No packet for it leaves a cluster.
pub const RANGE: Cidr = Cidr(ipnet::Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15));

pub struct Sim {
    dir: PathBuf,
    /// By Machine uid. It mirrors the files in `dir`.
    records: Mutex<BTreeMap<String, Record>>,
    taken: Mutex<BTreeSet<Ipv4Addr>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    site: Option<String>,
    instance: Instance,
}

impl Sim {
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        disk::create_dir(&dir, disk::PRIVATE)?;
        let mut records = BTreeMap::new();
        for entry in fs_err::read_dir(&dir)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "json")
                && let Some(record) = disk::read_json::<Record>(&path)?
            {
                records.insert(record.instance.owner.machine.uid.clone(), record);
            }
        }
        let taken = Mutex::new(records.values().map(|record| record.instance.address).collect());
        Ok(Self { dir, records: Mutex::new(records), taken })
    }

    fn edit(&self, instance: &Instance, change: impl FnOnce(&mut Instance)) -> Result<()> {
        let mut records = self.records.lock();
        let Some(record) = records.get_mut(&instance.owner.machine.uid) else { return Ok(()) };
        change(&mut record.instance);
        disk::write_json(&self.path(&instance.owner.machine), record).map_err(io_fault)
    }

    fn path(&self, machine: &MachineId) -> PathBuf {
        self.dir.join(format!("{}.json", Digest::of(&machine.uid)))
    }
}

#[async_trait]
impl Provider for Sim {
    async fn list(&self, site: &Site) -> Result<Vec<Instance>> {
        let records = self.records.lock();
        let here = records.values().filter(|record| record.site == site.metadata.name);
        Ok(here.map(|record| record.instance.clone()).collect())
    }

    async fn look_up(&self, _: &Site, machine: &MachineId) -> Result<Vec<Instance>> {
        Ok(self.records.lock().get(&machine.uid).map(|r| r.instance.clone()).into_iter().collect())
    }

    async fn create(&self, site: &Site, order: Order) -> Result<Instance> {
        let machine = order.owner.machine.clone();
        if let Some(existing) = self.records.lock().get(&machine.uid) {
            return Ok(existing.instance.clone());
        }
        let address = {
            let mut taken = self.taken.lock();
            let address =
                addresses::first_free(addresses::subnet(site, &order.admission.subnet)?, &taken)?;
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
