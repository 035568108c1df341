//! Where machines come from. A provider holds no policy: it lists, creates, starts, reboots and deletes.

mod addresses;
mod aws;
mod cloud;
pub mod local;
mod openstack;
pub mod sim;
mod vsphere;

use std::{io, net::Ipv4Addr, sync::Arc};

use async_trait::async_trait;
use stockman_api::{
    Admission, Fault, FaultKind, Instance, MachineId, OwnerTags, Site, StoreIdentity, StringMap,
    agent::{LogChunk, LogRequest, UserData},
};

pub type Result<T> = std::result::Result<T, Fault>;

pub struct Order {
    pub owner: OwnerTags,
    pub admission: Admission,
    pub user_data: UserData,
    /// The cluster's virtual address, if this machine may come to hold it.
    pub endpoint: Option<Ipv4Addr>,
}

#[async_trait]
pub trait Secrets: Send + Sync {
    async fn read(&self, name: &str) -> Result<StringMap>;
}

pub struct Clouds {
    pub openstack: cloud::Remote<openstack::OpenStack>,
    pub aws: cloud::Remote<aws::Aws>,
    pub vsphere: cloud::Remote<vsphere::VSphere>,
}

impl Clouds {
    pub fn new(secrets: Arc<dyn Secrets>) -> Self {
        Self {
            openstack: cloud::Remote::new(secrets.clone()),
            aws: cloud::Remote::new(secrets.clone()),
            vsphere: cloud::Remote::new(secrets),
        }
    }
}

/// Every call is safe to repeat, and safe to interrupt.
#[async_trait]
pub trait Provider: Send + Sync {
    /// All of the Site's instances, whoever owns them. It may lag behind changes.
    async fn list(&self, site: &Site) -> Result<Vec<Instance>>;

    /// The instances that are tagged for this Machine, right now.
    async fn look_up(&self, site: &Site, machine: &MachineId) -> Result<Vec<Instance>>;

    /// Returns the Machine's instance if it has one already, and carries on with one that is
    /// unfinished. A lasting failure leaves nothing behind.
    async fn create(&self, site: &Site, order: Order) -> Result<Instance>;

    async fn start(&self, site: &Site, instance: &Instance) -> Result<()>;

    /// A power cycle, which works on a machine that has hung.
    async fn reboot(&self, site: &Site, instance: &Instance) -> Result<()>;

    async fn delete(&self, site: &Site, instance: &Instance) -> Result<()>;

    /// Changes the store in its owner tags.
    async fn retag(&self, site: &Site, instance: &Instance, store: StoreIdentity) -> Result<()>;

    /// What the agent has logged, for when it cannot say so itself.
    async fn console(
        &self,
        site: &Site,
        instance: &Instance,
        request: &LogRequest,
    ) -> Result<LogChunk>;

    /// Which account of a cloud the Site's credentials lead to.
    async fn account(&self, _: &Site) -> Result<Option<String>> {
        Ok(None)
    }

    /// Fails as making such a machine would, and makes nothing.
    async fn rehearse(&self, _: &Site, _: &Admission) -> Result<()> {
        Ok(())
    }

    /// What the account's quotas leave, in words. Fails when that is no machine.
    async fn headroom(&self, _: &Site) -> Result<String> {
        Ok(String::new())
    }
}

fn io_fault(error: io::Error) -> Fault {
    let kind = match error.kind() {
        io::ErrorKind::StorageFull => FaultKind::NoCapacity,
        _ => FaultKind::Transient,
    };
    Fault::new(kind, error.to_string())
}
