//! Where machines come from. A provider holds no policy: it lists, creates, starts, reboots and deletes.

mod addresses;
mod aws;
mod bare_metal;
mod cloud;
pub mod local;
mod openstack;
mod records_folder;
pub mod sim;
#[cfg(test)]
mod testing;
mod vsphere;

use std::{io, net::Ipv4Addr, sync::Arc};

use async_trait::async_trait;
use stockman_api::{
    Claims, Fault, FaultKind, Instance, MachineId, OwnerTags, ResolvedSpec, Site, StoreIdentity,
    StringMap,
    agent::{LogChunk, LogRequest, UserData},
};

use records_folder::RecordsFolder;

pub type Result<T> = std::result::Result<T, Fault>;

pub struct Order {
    pub owner: OwnerTags,
    pub resolved_spec: ResolvedSpec,
    pub user_data: UserData,
    /// The cluster's virtual address, if this machine may come to hold it.
    pub endpoint: Option<Ipv4Addr>,
}

/// What providers need of the store.
#[async_trait]
pub trait Records: Send + Sync {
    async fn secret(&self, name: &str) -> Result<StringMap>;

    /// A Site's claims, after an edit that nothing came between. It may run more than once.
    async fn claims(
        &self,
        site: &str,
        edit: &(dyn for<'c> Fn(&'c mut Claims) + Sync),
    ) -> Result<Claims>;
}

/// Whether a call only says what it would do.
#[derive(Clone, Copy, PartialEq)]
pub enum Trial {
    Yes,
    No,
}

pub struct Clouds {
    pub openstack: cloud::Remote<openstack::OpenStack>,
    pub aws: cloud::Remote<aws::Aws>,
    pub vsphere: cloud::Remote<vsphere::VSphere>,
    pub bare_metal: cloud::Remote<bare_metal::BareMetal>,
}

impl Clouds {
    pub fn new(records: Arc<dyn Records>) -> Self {
        Self {
            openstack: cloud::Remote::new(records.clone()),
            aws: cloud::Remote::new(records.clone()),
            vsphere: cloud::Remote::new(records.clone()),
            bare_metal: cloud::Remote::new(records),
        }
    }
}

/// Every call is safe to repeat, and safe to interrupt.
#[async_trait]
pub trait Provider: Send + Sync {
    /// All of the Site's instances, whoever owns them. It may lag behind changes, and may leave out
    /// one that is out of sight, so that this one does not stop the others.
    async fn list(&self, site: &Site) -> Result<Vec<Instance>>;

    /// The instances that are tagged for this Machine, right now. An empty answer claims that
    /// there is none, so a provider that cannot tell must fail.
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

    /// Gives it up, and leaves it running.
    async fn release(&self, site: &Site, instance: &Instance) -> Result<()> {
        self.retag(site, instance, StoreIdentity::nobody()).await
    }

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
    async fn dry_run(&self, _: &Site, _: &ResolvedSpec) -> Result<()> {
        Ok(())
    }

    /// Tags a server that has no owner yet, and says in words what it is.
    async fn take_over(
        &self,
        _: &Site,
        _provider_id: &str,
        _: &OwnerTags,
        _: Trial,
    ) -> Result<String> {
        Err(Fault::invalid("only a cloud's servers can be adopted"))
    }

    /// How each of the Site's hosts is, by name.
    async fn inspect(&self, _: &Site) -> Result<Vec<(String, Result<String>)>> {
        Ok(Vec::new())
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
