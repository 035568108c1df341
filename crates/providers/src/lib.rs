//! Where machines come from. A provider holds no policy: it lists, creates, starts, reboots and deletes.

mod addresses;
pub mod local;
pub mod sim;

use std::io;

use async_trait::async_trait;
use stockman_api::{
    Admission, Fault, FaultKind, Instance, MachineId, OwnerTags, Site, StoreIdentity,
    agent::{LogChunk, LogRequest, UserData},
};

pub type Result<T> = std::result::Result<T, Fault>;

pub struct Order {
    pub owner: OwnerTags,
    pub admission: Admission,
    pub user_data: UserData,
}

/// Every call is safe to repeat, and safe to interrupt.
#[async_trait]
pub trait Provider: Send + Sync {
    /// All of the Site's instances, whoever owns them. It may lag behind changes.
    async fn list(&self, site: &Site) -> Result<Vec<Instance>>;

    /// The instances that are tagged for this Machine, right now.
    async fn look_up(&self, site: &Site, machine: &MachineId) -> Result<Vec<Instance>>;

    /// Returns the Machine's instance if it has one already. A failure leaves nothing behind.
    async fn create(&self, site: &Site, order: Order) -> Result<Instance>;

    async fn start(&self, site: &Site, instance: &Instance) -> Result<()>;

    /// A power cycle, which works on a machine that has hung.
    async fn reboot(&self, site: &Site, instance: &Instance) -> Result<()>;

    async fn delete(&self, site: &Site, instance: &Instance) -> Result<()>;

    /// Changes the store in its owner tags.
    async fn retag(&self, site: &Site, instance: &Instance, store: StoreIdentity) -> Result<()>;

    /// What the agent has logged, for when it cannot say so itself.
    async fn console(&self, instance: &Instance, request: &LogRequest) -> Result<LogChunk>;
}

fn io_fault(error: io::Error) -> Fault {
    let kind = match error.kind() {
        io::ErrorKind::StorageFull => FaultKind::NoCapacity,
        _ => FaultKind::Transient,
    };
    Fault::new(kind, error.to_string())
}
