//! The provider's contract, for one Site of a home.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use procfs::{CpuInfo, Current, Meminfo};
use stockman_api::{
    Fault, FaultKind, Instance, MachineId, SharedHost, Site, StoreIdentity,
    agent::{LogChunk, LogRequest},
};
use stockman_supervisor::logs;

use super::{machines::Local, survey::Survey, volume_store::HomeVolumes};
use crate::{
    Order, Provider, Result, VolumeStore,
    faults::io_fault,
    provider::{Factory, Manager},
};

#[async_trait]
impl Factory for Local {
    async fn open(self: Arc<Self>, site: &Site) -> Result<Arc<dyn Provider>> {
        Ok(Arc::new(LocalSite { local: self, site: site.clone() }))
    }

    fn attach(&self, _: &Arc<dyn Manager>) {
        if let Err(error) = stockman_disk::remove(&self.host.volume_scratch()) {
            tracing::warn!(
                "cannot remove the copies of volumes that the last manager left: {error}"
            );
        }
    }

    fn volumes(&self) -> Option<Arc<dyn VolumeStore>> {
        Some(Arc::new(HomeVolumes(self.host.clone())))
    }
}

pub struct LocalSite {
    pub local: Arc<Local>,
    pub site: Site,
}

impl LocalSite {
    pub async fn register_and_boot(&self, order: Order) -> Result<Instance> {
        let machine = order.owner.machine.clone();
        let existed = !self.look_up(&machine).await?.is_empty();
        let instance = self.local.register(&self.site, order).await?;
        if let Err(error) = self.local.boot(&instance).await {
            // One that existed before may hold data.
            if !existed {
                self.delete(&instance).await?;
            }
            return Err(io_fault(error));
        }
        Ok(self.look_up(&machine).await?.pop().unwrap_or(instance))
    }

    fn ensure_in_sight(&self, instance: &Instance) -> Result<()> {
        self.local.survey_for(&instance.owner.machine).map(drop).map_err(io_fault)
    }
}

#[async_trait]
impl Provider for LocalSite {
    async fn list(&self) -> Result<Vec<Instance>> {
        let survey = Survey::take(&self.local.host).map_err(io_fault)?;
        // A full disk must not hide the machines, and the next listing tries again.
        self.local.protect(&survey.records).ok();
        if !survey.records.is_empty() {
            self.local.keep_outbound().await;
        }
        self.local.observe(&self.site, survey.records).map_err(io_fault)
    }

    fn shared_host(&self) -> Option<SharedHost> {
        let problem = self.local.outbound_problem.lock().clone();
        let existing = self.local.host.dir.ancestors().find(|folder| folder.exists())?;
        Some(SharedHost {
            cpus: CpuInfo::current().ok()?.num_cores().try_into().ok()?,
            memory_bytes: Meminfo::current().ok()?.mem_total,
            disk_bytes: stockman_disk::total_bytes(existing).ok()?,
            problem: problem
                .map(|cause| format!("its machines cannot reach beyond the host: {cause}")),
        })
    }

    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let mut records = self.local.survey_for(machine).map_err(io_fault)?.records;
        records.retain(|record| record.instance.owner.machine == *machine);
        self.local.observe(&self.site, records).map_err(io_fault)
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        if !nix::unistd::geteuid().is_root() {
            let message = "local machines need root; run `stockman stop`, then `stockman up`";
            return Err(Fault::new(FaultKind::NoCapacity, message));
        }
        self.register_and_boot(order).await
    }

    async fn start(&self, instance: &Instance) -> Result<()> {
        self.local.boot(instance).await.map_err(io_fault)
    }

    async fn stop(&self, instance: &Instance) -> Result<()> {
        self.ensure_in_sight(instance)?;
        self.local.host.machine(instance).presence().stop(Duration::ZERO).await.map_err(io_fault)
    }

    async fn reboot(&self, instance: &Instance) -> Result<()> {
        self.stop(instance).await?;
        self.start(instance).await
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        self.ensure_in_sight(instance)?;
        self.local.destroy(self.local.host.machine(instance)).await.map_err(io_fault)
    }

    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()> {
        self.ensure_in_sight(instance)?;
        self.local.host.machine(instance).retag(store).map_err(io_fault)
    }

    async fn release(&self, instance: &Instance) -> Result<()> {
        self.local.detach(instance).await.map_err(io_fault)
    }

    async fn console(&self, instance: &Instance, request: &LogRequest) -> Result<LogChunk> {
        let log = self.local.host.machine(instance).console();
        logs::read(&log, request.offset, request.lines).map_err(io_fault)
    }

    fn volumes(&self) -> Option<Arc<dyn VolumeStore>> {
        self.local.volumes()
    }
}
