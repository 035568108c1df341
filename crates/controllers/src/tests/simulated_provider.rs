//! A provider in memory that notes what it is asked to change.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;
use stockman_api::{
    Fault, Instance, MachineId, StoreIdentity,
    agent::{LogChunk, LogRequest},
};
use stockman_fixtures::objects::instance;
use stockman_providers::{IfMounted, Order, Provider, Result, VolumeCopy, VolumeStore};
use tempfile::{NamedTempFile, TempPath};

#[derive(Clone, Default)]
pub struct SimulatedProvider {
    pub instances: Arc<Mutex<Vec<Instance>>>,
    pub orders: Arc<Mutex<Vec<Order>>>,
    pub outage: Arc<Mutex<Option<Fault>>>,
    /// Their data, by name.
    pub volumes: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    calls: Arc<Mutex<Vec<String>>>,
}

impl SimulatedProvider {
    pub fn take_calls(&self) -> Vec<String> {
        std::mem::take(&mut self.calls.lock())
    }

    fn call(&self, call: String) -> Result<()> {
        self.calls.lock().push(call);
        self.outage.lock().clone().map_or(Ok(()), Err)
    }
}

#[async_trait]
impl Provider for SimulatedProvider {
    async fn list(&self) -> Result<Vec<Instance>> {
        self.outage.lock().clone().map_or(Ok(self.instances.lock().clone()), Err)
    }

    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let mut found = Provider::list(self).await?;
        found.retain(|instance| instance.owner.machine == *machine);
        Ok(found)
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        let created = instance(order.owner.machine.clone(), order.owner.store.clone());
        self.instances.lock().push(created.clone());
        self.orders.lock().push(order);
        Ok(created)
    }

    async fn start(&self, instance: &Instance) -> Result<()> {
        self.call(format!("start {}", instance.owner.machine.name))
    }

    async fn stop(&self, instance: &Instance) -> Result<()> {
        self.call(format!("stop {}", instance.owner.machine.name))
    }

    async fn reboot(&self, instance: &Instance) -> Result<()> {
        self.call(format!("reboot {}", instance.owner.machine.name))
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        self.instances.lock().retain(|other| other != instance);
        self.call(format!("delete {}", instance.owner.machine.name))
    }

    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()> {
        let owner = if store == StoreIdentity::nobody() {
            "nobody".into()
        } else {
            store.epoch.to_string()
        };
        self.call(format!("retag {} {owner}", instance.owner.machine.name))
    }

    async fn console(&self, _: &Instance, _: &LogRequest) -> Result<LogChunk> {
        Err(Fault::invalid("a simulated machine has no console"))
    }

    fn volumes(&self) -> Option<Arc<dyn VolumeStore>> {
        Some(Arc::new(self.clone()))
    }
}

#[async_trait]
impl VolumeStore for SimulatedProvider {
    async fn create(&self, namespace: &str, name: &str, bytes: u64) -> Result<()> {
        self.call(format!("create {namespace}/{name} {bytes}"))
    }

    async fn remove(&self, namespace: &str, name: &str) -> Result<()> {
        self.call(format!("remove {namespace}/{name}"))
    }

    async fn remove_all(&self, namespace: &str) -> Result<()> {
        self.call(format!("remove {namespace}/*"))
    }

    async fn prepare(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn list(&self, _: &str) -> Result<Vec<String>> {
        Ok(self.volumes.lock().keys().cloned().collect())
    }

    async fn copy(&self, _: &str, name: &str) -> Result<Option<VolumeCopy>> {
        let file = self.draft(0).await?;
        std::fs::write(&file, &self.volumes.lock()[name]).unwrap();
        Ok(Some(VolumeCopy { file, is_disk_image: true }))
    }

    async fn ensure_room(&self, _: u64) -> Result<()> {
        self.outage.lock().clone().map_or(Ok(()), Err)
    }

    async fn draft(&self, bytes: u64) -> Result<TempPath> {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(bytes).unwrap();
        Ok(file.into_temp_path())
    }

    async fn put(&self, _: &str, name: &str, copy: VolumeCopy, _: IfMounted) -> Result<()> {
        self.volumes.lock().insert(name.to_owned(), std::fs::read(&copy.file).unwrap());
        Ok(())
    }
}
