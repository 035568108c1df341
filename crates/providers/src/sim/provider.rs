//! The provider's calls, each a change of a record and of the task that plays its machine.

use std::{io, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;
use stockman_api::{
    Fault, Instance, MachineId, Power, Site, StoreIdentity,
    agent::{LogChunk, LogRequest},
};

use super::{
    agent::NO_LOGS,
    machines::{Boot, Machines},
    records::{Record, Records},
};
use crate::{Manager, Order, Provider, Result, addresses, faults::io_fault, provider::Factory};

pub struct Sim(Arc<Machines>);

impl Sim {
    pub fn new(dir: PathBuf) -> io::Result<Self> {
        Ok(Self(Arc::new(Machines::new(Records::new(dir)?))))
    }
}

#[async_trait]
impl Factory for Sim {
    async fn open(self: Arc<Self>, site: &Site) -> Result<Arc<dyn Provider>> {
        Ok(Arc::new(SimSite { machines: self.0.clone(), site: site.clone() }))
    }

    fn attach(&self, manager: &Arc<dyn Manager>) {
        self.0.attach(manager);
    }
}

struct SimSite {
    machines: Arc<Machines>,
    site: Site,
}

#[async_trait]
impl Provider for SimSite {
    /// A manager lists every Site as it starts, and that brings the machines back to life.
    async fn list(&self) -> Result<Vec<Instance>> {
        let records = &self.machines.records;
        let instances = records.on_site(&self.site.metadata.name).map_err(io_fault)?;
        let machines = instances.iter().map(|instance| &instance.owner.machine);
        self.machines.ensure_running(machines, Boot::Resumed);
        Ok(instances)
    }

    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let record = self.machines.records.find(machine).map_err(io_fault)?;
        Ok(record.into_iter().map(|record| record.instance).collect())
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        let records = self.machines.records.clone();
        if let Some(existing) = records.find(&order.owner.machine).map_err(io_fault)? {
            return Ok(existing.instance);
        }
        self.machines.ensure_room()?;
        let subnet = addresses::subnet(&self.site, &order.resolved_spec.subnet)?.clone();
        let site = self.site.metadata.name.clone();
        let key = Some(stockman_pki::new_key().map_err(Fault::transient)?);
        let now = Timestamp::now();
        let record = move |address| {
            let instance = Instance {
                provider_id: format!("stockman-sim:///{}", order.owner.machine.uid).into(),
                owner: order.owner,
                address,
                created: now,
                power: Power::Running { since: now },
            };
            Record { site, instance, key }
        };
        let added = tokio::task::spawn_blocking(move || records.add(&subnet, record)).await;
        let instance = added.map_err(Fault::transient)??;
        self.machines.ensure_running([&instance.owner.machine], Boot::First);
        Ok(instance)
    }

    /// A simulated machine never stops.
    async fn start(&self, _: &Instance) -> Result<()> {
        Ok(())
    }

    async fn stop(&self, _: &Instance) -> Result<()> {
        Err(Fault::invalid("a simulated machine has no disk to keep"))
    }

    async fn reboot(&self, instance: &Instance) -> Result<()> {
        let machine = &instance.owner.machine;
        let power = Power::Running { since: Timestamp::now() };
        let records = &self.machines.records;
        records.edit(machine, |record| record.instance.power = power).map_err(io_fault)?;
        self.machines.halt(machine).await;
        self.machines.ensure_running([machine], Boot::Resumed);
        Ok(())
    }

    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()> {
        let retag = |record: &mut Record| record.instance.owner.store = store;
        self.machines.records.edit(&instance.owner.machine, retag).map(drop).map_err(io_fault)
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        self.machines.records.remove(&instance.owner.machine).map_err(io_fault)?;
        self.machines.halt(&instance.owner.machine).await;
        Ok(())
    }

    async fn console(&self, _: &Instance, _: &LogRequest) -> Result<LogChunk> {
        Err(Fault::invalid(NO_LOGS))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::testing::{machine_id, order, site};

    fn open(dir: PathBuf) -> SimSite {
        SimSite { machines: Sim::new(dir).unwrap().0, site: site("sim") }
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
        let path = before.machines.records.path(&machine_id("a"));
        let record = fs::read(&path).unwrap();
        fs::write(&path, "{").unwrap();

        let sim = open(home.path().join("sim"));
        assert_eq!(sim.list().await.unwrap(), [sound]);
        sim.look_up(&machine_id("a")).await.unwrap_err();
        fs::write(&path, record).unwrap();
        assert_eq!(sim.look_up(&machine_id("a")).await.unwrap(), [damaged]);
    }
}
