//! A provider in memory that notes what it is asked to change.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use stockman_api::{
    Fault, Instance, MachineId, StoreIdentity,
    agent::{LogChunk, LogRequest},
};
use stockman_fixtures::objects::instance;
use stockman_providers::{Order, Provider, Result, VolumeStore};

#[derive(Clone, Default)]
pub struct SimulatedProvider {
    pub instances: Arc<Mutex<Vec<Instance>>>,
    pub orders: Arc<Mutex<Vec<Order>>>,
    pub outage: Arc<Mutex<Option<Fault>>>,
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
        let mut found = self.list().await?;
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
}
