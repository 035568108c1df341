//! Machines in namespaces on the manager's own host.
//!
//! Each has its own process 1, root folder, cgroups and address. They meet in a router namespace,
//! so the host needs one link and no changed setting.

mod boot;
mod cgroups;
mod checks;
mod helper;
mod init;
mod layout;
mod root;
mod router;
mod volumes;

use std::{collections::BTreeSet, io, path::PathBuf, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use stockman_api::{
    Digest, Fault, FaultKind, Instance, MachineId, Power, Site, StoreIdentity,
    agent::{LogChunk, LogRequest},
};
use stockman_disk as disk;
use stockman_node::supervisor::logs;
use tokio::sync::Mutex;

pub use helper::Helper;
pub use layout::Host;
use layout::{MachineDir, Record};
pub use volumes::Volumes;

use crate::{Order, Provider, Result, addresses, io_fault};

/// Room for a new machine's images and logs, and for etcd's first files.
pub const LEAST_FREE_BYTES: u64 = 600 << 20;

pub struct Local {
    host: Host,
    /// Held while an address is chosen or the router is started.
    shared: Mutex<()>,
}

impl Local {
    pub fn new(host: Host) -> Self {
        Self { host, shared: Mutex::default() }
    }

    /// Tries each kernel feature that a machine needs, in namespaces that then vanish.
    pub async fn check_host(&self) -> Result<()> {
        helper::run(&self.host, Helper::Check, None).await.map_err(io_fault)
    }

    pub fn volumes(&self, namespace: &str) -> Volumes {
        self.host.volumes(namespace)
    }

    /// Removes the router and its link, unless detached machines still use them, which makes it
    /// return false. All others must be gone already.
    pub async fn dismantle(&self) -> io::Result<bool> {
        if let Some(left) = self.host.machines()?.first() {
            return Err(io::Error::other(format!(
                "machine {} still exists",
                left.instance.owner.machine
            )));
        }
        let detached = self.host.detached();
        for record in detached.machines()? {
            let is_here = self.host.range.contains(&record.instance.address);
            if is_here && detached.machine(&record.instance).presence().holder()?.is_some() {
                return Ok(false);
            }
        }
        router::stop(&self.host).await?;
        cgroups::remove(&self.host.cgroup()).await.map(|()| true)
    }

    fn observe(&self, records: impl Iterator<Item = Record>) -> io::Result<Vec<Instance>> {
        // Without the router a machine has no network, and only a restart gives it one.
        let connected = self.host.router().holder()?.is_some();
        let with_power = |record: Record| {
            let presence = self.host.machine(&record.instance).presence();
            let running = connected && presence.holder()?.is_some();
            let power =
                if running { Power::Running { since: presence.since()? } } else { Power::Stopped };
            Ok(Instance { power, ..record.instance })
        };
        records.map(with_power).collect()
    }

    async fn register(&self, site: &Site, order: Order) -> Result<Instance> {
        let _choosing = self.shared.lock().await;
        let records = self.host.machines().map_err(io_fault)?;
        let machine = &order.owner.machine;
        if let Some(existing) =
            records.iter().find(|record| record.instance.owner.machine == *machine)
        {
            return Ok(existing.instance.clone());
        }
        let subnet = addresses::subnet(site, &order.admission.subnet)?;
        self.host.check_subnet(subnet, &records)?;
        if disk::free_bytes(&self.host.dir).map_err(io_fault)? < LEAST_FREE_BYTES {
            let (dir, least) = (self.host.dir.display(), LEAST_FREE_BYTES >> 20);
            let message = format!("the disk that holds {dir} is full; free at least {least} MiB");
            return Err(Fault::new(FaultKind::NoCapacity, message));
        }
        let detached = self.host.detached().machines().map_err(io_fault)?;
        let taken: BTreeSet<_> =
            records.iter().chain(&detached).map(|record| record.instance.address).collect();
        let unique = Digest::of(&machine.uid).to_string();
        let instance = Instance {
            provider_id: format!("stockman-local:///{}-{}", machine.name, &unique[..10]),
            address: addresses::first_free(subnet, &taken)?,
            owner: order.owner,
            created: Timestamp::now(),
            power: Power::Stopped,
        };
        let record = Record {
            site: site.metadata.name.clone().unwrap_or_default(),
            instance: instance.clone(),
            subnet: subnet.cidr,
            machine_type: order.admission.machine_type,
        };
        self.host.machine(&instance).create(&record, &order.user_data).map_err(io_fault)?;
        Ok(instance)
    }

    async fn boot(&self, instance: &Instance) -> io::Result<()> {
        {
            let _starting = self.shared.lock().await;
            if self.host.router().holder()?.is_none() {
                for record in self.host.machines()? {
                    self.host.machine(&record.instance).presence().stop(Duration::ZERO).await?;
                }
                helper::run(&self.host, Helper::Router, None).await?;
            }
        }
        helper::run(&self.host, Helper::Boot, Some(&self.host.machine(instance))).await
    }

    async fn destroy(&self, machine: MachineDir) -> io::Result<()> {
        // A boot that a killed manager began may still be under way.
        let locked = machine.clone();
        let Some(_exclusive) = tokio::task::spawn_blocking(move || locked.lock()).await?? else {
            return Ok(());
        };
        machine.presence().stop(Duration::ZERO).await?;
        cgroups::remove(&self.host.cgroup().join(machine.name())).await?;
        tokio::task::spawn_blocking(move || machine.remove()).await?
    }
}

#[async_trait]
impl Provider for Local {
    async fn list(&self, site: &Site) -> Result<Vec<Instance>> {
        let here = |record: &Record| site.metadata.name.as_ref() == Some(&record.site);
        self.host
            .machines()
            .and_then(|all| self.observe(all.into_iter().filter(here)))
            .map_err(io_fault)
    }

    async fn look_up(&self, site: &Site, machine: &MachineId) -> Result<Vec<Instance>> {
        let mut instances = self.list(site).await?;
        instances.retain(|instance| instance.owner.machine == *machine);
        Ok(instances)
    }

    async fn create(&self, site: &Site, order: Order) -> Result<Instance> {
        if !nix::unistd::geteuid().is_root() {
            let message = "local machines need root; run `stockman stop`, then `stockman up`";
            return Err(Fault::new(FaultKind::NoCapacity, message));
        }
        let machine = order.owner.machine.clone();
        let existed = !self.look_up(site, &machine).await?.is_empty();
        let instance = self.register(site, order).await?;
        if let Err(error) = self.boot(&instance).await {
            if !existed {
                self.delete(site, &instance).await?;
            }
            return Err(io_fault(error));
        }
        Ok(self.look_up(site, &machine).await?.pop().unwrap_or(instance))
    }

    async fn start(&self, _: &Site, instance: &Instance) -> Result<()> {
        self.boot(instance).await.map_err(io_fault)
    }

    async fn reboot(&self, site: &Site, instance: &Instance) -> Result<()> {
        self.host.machine(instance).presence().stop(Duration::ZERO).await.map_err(io_fault)?;
        self.start(site, instance).await
    }

    async fn delete(&self, _: &Site, instance: &Instance) -> Result<()> {
        self.destroy(self.host.machine(instance)).await.map_err(io_fault)
    }

    async fn retag(&self, _: &Site, instance: &Instance, store: StoreIdentity) -> Result<()> {
        self.host.machine(instance).retag(store).map_err(io_fault)
    }

    /// Its disk and its cluster's volumes leave the home. Its mounts follow them.
    async fn release(&self, _: &Site, instance: &Instance) -> Result<()> {
        let _choosing = self.shared.lock().await;
        let (outside, cluster) = (self.host.detached(), &instance.owner.machine.namespace);
        // Its namespace may be used, and detached, again.
        let kept = format!("{cluster}-{}", instance.owner.machine.uid);
        let moves = [
            (self.host.volumes(cluster).0, outside.volumes(&kept).0),
            (self.host.machine(instance).0, outside.machine(instance).0),
        ];
        let move_out = |(from, to): &(PathBuf, PathBuf)| {
            disk::create_dir(&outside.dir, disk::PRIVATE)?;
            disk::create_dir(to.parent().unwrap_or(to), disk::PRIVATE)?;
            disk::optional(fs_err::rename(from, to)).map(drop)
        };
        moves.iter().try_for_each(move_out).map_err(io_fault)
    }

    async fn console(
        &self,
        _: &Site,
        instance: &Instance,
        request: &LogRequest,
    ) -> Result<LogChunk> {
        logs::read(&self.host.machine(instance).console(), request.offset, request.lines)
            .map_err(io_fault)
    }
}
