//! Registers, boots and destroys the machines of one home, whichever Site they are on.

use std::{collections::BTreeSet, io, net::Ipv4Addr, time::Duration};

use jiff::Timestamp;
use stockman_api::{Fault, FaultKind, Instance, MachineId, Power, Site, Subnet};
use stockman_disk as disk;
use tokio::sync::Mutex;

use super::{
    cgroups,
    helper::{self, Helper},
    layout::{self, Host, MachineDir, MachineRecord},
    outbound, router,
    survey::Survey,
};
use crate::{Order, Result, addresses, faults::io_fault, records_folder::RecordsFolder};

/// Room for a new machine's images and logs, and for etcd's first files.
pub const LEAST_FREE_BYTES: u64 = 600 << 20;

pub struct Local {
    pub(super) host: Host,
    /// Held while an address is chosen or the router is started.
    shared: Mutex<()>,
    pub(super) outbound_problem: parking_lot::Mutex<Option<String>>,
}

impl Local {
    pub fn new(host: Host) -> Self {
        Self { host, shared: Mutex::default(), outbound_problem: Default::default() }
    }

    /// Tries each kernel feature that a machine needs, in namespaces that then vanish.
    pub async fn check_host(&self) -> Result<()> {
        helper::run(&self.host, Helper::Check, None).await.map_err(io_fault)
    }

    /// Removes the router and its link, unless detached machines still use them, which makes it
    /// return false. All others must be gone already.
    pub async fn dismantle(&self) -> io::Result<bool> {
        let survey = Survey::take(&self.host)?;
        survey.ensure_all_in_sight()?;
        if let Some(left) = survey.records.first() {
            return Err(io::Error::other(format!(
                "machine {} still exists",
                left.instance.owner.machine
            )));
        }
        let detached = self.host.detached();
        let outside = Survey::of_folder(&detached)?;
        outside.ensure_all_in_sight()?;
        RecordsFolder::forget_all(&self.host.dir)?;
        for record in outside.records {
            let is_here = self.host.range.contains(&record.instance.address);
            if is_here && detached.machine(&record.instance).presence().holder()?.is_some() {
                return Ok(false);
            }
        }
        router::stop(&self.host).await?;
        cgroups::remove(&self.host.cgroup()).await.map(|()| true)
    }

    /// Fails if that machine is out of sight, so that no step takes it for one that is gone.
    pub(super) fn survey_for(&self, machine: &MachineId) -> io::Result<Survey> {
        let survey = Survey::take(&self.host)?;
        survey.ensure_in_sight(&layout::name_of(machine))?;
        Ok(survey)
    }

    /// Adds the marker and the leases that a home made by an earlier release lacks.
    pub(super) fn protect(&self, records: &[MachineRecord]) -> io::Result<()> {
        if !records.is_empty() {
            self.host.records_folder().mark()?;
        }
        for record in records {
            self.host
                .leases()
                .write(self.host.machine(&record.instance).name(), record.instance.address)?;
        }
        Ok(())
    }

    pub(super) fn observe(
        &self,
        site: &Site,
        records: Vec<MachineRecord>,
    ) -> io::Result<Vec<Instance>> {
        // Without the router a machine has no network, and only a restart gives it one.
        let connected = router::is_running(&self.host)?;
        let is_here = |record: &MachineRecord| site.metadata.name.as_ref() == Some(&record.site);
        let with_power = |record: MachineRecord| {
            let presence = self.host.machine(&record.instance).presence();
            let running = connected && presence.holder()?.is_some();
            let power =
                if running { Power::Running { since: presence.since()? } } else { Power::Stopped };
            Ok(Instance { power, ..record.instance })
        };
        records.into_iter().filter(is_here).map(with_power).collect()
    }

    fn choose_address(&self, subnet: &Subnet, survey: &Survey) -> Result<Ipv4Addr> {
        let detached = Survey::of_folder(&self.host.detached()).map_err(io_fault)?;
        let leases = self.host.leases().all().map_err(io_fault)?;
        let mut in_use = BTreeSet::new();
        for machines in [survey, &detached] {
            in_use.extend(machines.records.iter().map(|record| record.instance.address));
            for name in machines.out_of_sight.keys() {
                match leases.get(name) {
                    Some(address) => in_use.extend([*address]),
                    // It could have any address.
                    None => machines.ensure_in_sight(name).map_err(io_fault)?,
                }
            }
        }
        // A stopped machine whose folder has vanished may return, so its address is the last to go.
        let leased = leases.into_values().chain(in_use.iter().copied()).collect();
        addresses::first_free(subnet, &leased).or_else(|_| addresses::first_free(subnet, &in_use))
    }

    pub(super) async fn register(&self, site: &Site, order: Order) -> Result<Instance> {
        let _choosing = self.shared.lock().await;
        let machine = &order.owner.machine;
        let survey = self.survey_for(machine).map_err(io_fault)?;
        let records = &survey.records;
        if let Some(existing) =
            records.iter().find(|record| record.instance.owner.machine == *machine)
        {
            return Ok(existing.instance.clone());
        }
        let subnet = addresses::subnet(site, &order.resolved_spec.subnet)?;
        self.host.check_subnet(subnet, records)?;
        if disk::free_bytes(&self.host.dir).map_err(io_fault)? < LEAST_FREE_BYTES {
            let dir = self.host.dir.display();
            let least = LEAST_FREE_BYTES >> 20;
            let message = format!("the disk that holds {dir} is full; free at least {least} MiB");
            return Err(Fault::new(FaultKind::NoCapacity, message));
        }
        let instance = Instance {
            provider_id: format!("stockman-local:///{}", layout::name_of(machine)).into(),
            address: self.choose_address(subnet, &survey)?,
            owner: order.owner,
            created: Timestamp::now(),
            power: Power::Stopped,
        };
        let record = MachineRecord {
            site: site.metadata.name.clone().unwrap_or_default(),
            instance: instance.clone(),
            subnet: subnet.cidr,
            machine_type: order.resolved_spec.machine_type,
            hosting: order.hosting,
        };
        self.host.machine(&instance).create(&record, &order.user_data).map_err(io_fault)?;
        self.protect(&[record]).map_err(io_fault)?;
        Ok(instance)
    }

    pub(super) async fn boot(&self, instance: &Instance) -> io::Result<()> {
        {
            let _starting = self.shared.lock().await;
            let survey = self.survey_for(&instance.owner.machine)?;
            if !router::is_running(&self.host)? {
                let known = survey.records.iter().map(|record| self.host.machine(&record.instance));
                let others = survey.out_of_sight.keys().map(|name| self.host.machine_named(name));
                let machines: Vec<MachineDir> = known.chain(others).collect();
                for machine in machines {
                    machine.presence().stop(Duration::ZERO).await?;
                }
                self.host.outbound().stop(Duration::ZERO).await?;
                helper::run(&self.host, Helper::Router, None).await?;
            }
        }
        self.keep_outbound().await;
        helper::run(&self.host, Helper::Boot, Some(&self.host.machine(instance))).await
    }

    /// Machines work without their way out, so its failure stops nothing else.
    pub(super) async fn keep_outbound(&self) {
        let _starting = self.shared.lock().await;
        let problem = outbound::ensure(&self.host).await.err().map(|error| error.to_string());
        *self.outbound_problem.lock() = problem;
    }

    pub(super) async fn destroy(&self, machine: MachineDir) -> io::Result<()> {
        // A boot that a killed manager began may still be under way.
        let locked = machine.clone();
        let Some(_exclusive) = tokio::task::spawn_blocking(move || locked.lock()).await?? else {
            return Ok(());
        };
        machine.presence().stop(Duration::ZERO).await?;
        let hosting = machine.record()?.and_then(|record| record.hosting);
        cgroups::remove(&self.host.machine_cgroup(&machine, hosting.as_ref())).await?;
        let leases = self.host.leases();
        tokio::task::spawn_blocking(move || {
            machine.remove().and_then(|()| leases.remove(machine.name()))
        })
        .await?
    }

    /// Moves the machine's disk and its cluster's volumes out of the home. Its mounts follow them.
    pub(super) async fn detach(&self, instance: &Instance) -> io::Result<()> {
        let _choosing = self.shared.lock().await;
        let machine = &instance.owner.machine;
        self.survey_for(machine)?;
        let outside = self.host.detached();
        // Its namespace may be used, and detached, again.
        let kept = format!("{}-{}", machine.namespace, machine.uid);
        let moves = [
            (self.host.volumes(&machine.namespace).0, outside.volumes(&kept).0),
            (self.host.machine(instance).0, outside.machine(instance).0),
        ];
        for (from, to) in &moves {
            disk::create_dir(&outside.dir, disk::PRIVATE)?;
            disk::create_dir(to.parent().unwrap_or(to), disk::PRIVATE)?;
            disk::optional(fs_err::rename(from, to))?;
        }
        Ok(())
    }
}
