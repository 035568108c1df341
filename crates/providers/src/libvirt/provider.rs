//! The provider's contract, in libvirt's calls.

use async_trait::async_trait;
use futures::future::join_all;
use stockman_api::{
    Fault, Instance, MachineId, OwnerTags, Power, ResolvedSpec, StoreIdentity,
    agent::{LogChunk, LogRequest},
};

use super::{
    build,
    domain::Accelerator,
    images,
    network::lacking,
    record::Record,
    session::{Host, Libvirt},
    spec::Spec,
    survey::Located,
};
use crate::{
    HostCheck, Order, Provider, Result,
    cloud::{log_chunk, provider_spec, tags},
    faults::is_lasting,
};

/// libvirt's logger starts a new file at 2 MiB.
const LONGEST_CONSOLE: usize = 4 << 20;

impl Libvirt {
    /// `None` once it has gone, or if it has another owner by now.
    async fn find(&self, instance: &Instance) -> Result<Option<Located<'_>>> {
        let owner = self.tagger.text(&instance.owner);
        let located = self.locate(&instance.owner.machine).await?;
        Ok(located.filter(|located| located.record.tags.get(tags::OWNER) == Some(&owner)))
    }

    async fn present(&self, instance: &Instance) -> Result<Located<'_>> {
        self.find(instance).await?.ok_or(Fault::transient("no host has it any more"))
    }

    /// Starts it, after turning it off if `afresh`.
    async fn power_on(&self, instance: &Instance, afresh: bool) -> Result<()> {
        let Located { host, mut connection, record, domain } = self.present(instance).await?;
        let powering = async {
            let _turn = host.turns.changing.lock().await;
            let domain = match domain {
                Some(domain) if afresh => connection.power_off(domain).await?,
                Some(domain) => domain,
                None => build::define(&mut connection, &instance.owner.machine, &record).await?,
            };
            self.boot(&mut connection, &domain, record).await.map(drop)
        };
        powering.await.map_err(|fault| host.blame(fault))
    }

    /// Removes what a creation that failed has made.
    async fn delete_unfinished(&self, owner: &OwnerTags) -> Result<()> {
        let is_unfinished =
            |claim: &Record| claim.uid() == owner.machine.uid.as_str() && !claim.is_finished();
        if self.claims().await?.iter().any(is_unfinished) {
            self.delete(&tags::leaked_resources(owner.clone())).await?;
        }
        Ok(())
    }
}

async fn describe(host: &Host) -> Result<String> {
    let mut connection = host.connect().await?;
    let runs = match Accelerator::of(&connection.capabilities().await?)? {
        Accelerator::Kvm => "KVM",
        Accelerator::Software => "no KVM, so its machines are emulated and slow",
    };
    Ok(format!("{} MiB of memory free, and {runs}", connection.free_memory().await? >> 20))
}

#[async_trait]
impl Provider for Libvirt {
    /// Each claim names its own storage pool, so the Site needs no account to tell its hosts from others.
    fn account(&self) -> Option<&str> {
        Some("libvirt")
    }

    async fn list(&self) -> Result<Vec<Instance>> {
        self.instances().await
    }

    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>> {
        let Some(Located { host, mut connection, record, domain }) = self.locate(machine).await?
        else {
            return Ok(Vec::new());
        };
        let instance = match domain {
            Some(domain) => record.instance(&self.tagger, domain.runs()),
            None => self
                .without_domain(&mut connection, &record)
                .await
                .map_err(|fault| host.blame(fault))?,
        };
        Ok(instance.into_iter().collect())
    }

    async fn create(&self, order: Order) -> Result<Instance> {
        let spec: Spec = provider_spec(&order.resolved_spec)?;
        spec.subnet()?;
        let host = self.host(&spec.zone)?;
        let built = self.build(host, &spec, &order).await.map_err(|fault| host.blame(fault));
        if built.as_ref().is_err_and(is_lasting) {
            // Until nothing is left, the failure must not look final.
            self.delete_unfinished(&order.owner).await.map_err(Fault::transient)?;
        }
        built
    }

    async fn start(&self, instance: &Instance) -> Result<()> {
        self.power_on(instance, false).await
    }

    async fn stop(&self, instance: &Instance) -> Result<()> {
        let Some(Located { host, mut connection, domain: Some(domain), .. }) =
            self.find(instance).await?
        else {
            return Ok(());
        };
        connection.power_off(domain).await.map(drop).map_err(|fault| host.blame(fault))
    }

    /// A reset would leave a domain paused that a full disk has paused.
    async fn reboot(&self, instance: &Instance) -> Result<()> {
        self.power_on(instance, true).await
    }

    async fn delete(&self, instance: &Instance) -> Result<()> {
        let Some(mut located) = self.find(instance).await? else { return Ok(()) };
        let host = located.host;
        let deleting = async {
            // One that was listed as unfinished, or as gone, may have come up since.
            if instance.power == Power::Unfinished
                && located.record.is_finished()
                && located.record.volumes(&mut located.connection).await?.disk.is_some()
            {
                return Ok(());
            }
            self.remove(located).await
        };
        deleting.await.map_err(|fault| host.blame(fault))
    }

    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()> {
        let Some(Located { host, mut connection, record, domain }) = self.find(instance).await?
        else {
            return Ok(());
        };
        let owner = self.tagger.text(&OwnerTags { store, ..instance.owner.clone() });
        let record = record.with((tags::OWNER, owner));
        self.store_record(&mut connection, domain.as_ref(), &record)
            .await
            .map_err(|fault| host.blame(fault))
    }

    async fn console(&self, instance: &Instance, request: &LogRequest) -> Result<LogChunk> {
        let Located { mut connection, record, .. } = self.present(instance).await?;
        let logs = record.console_logs(&mut connection).await?;
        let text = match logs.iter().find(|log| log.name == record.console_name()) {
            Some(log) => connection.download(log, LONGEST_CONSOLE).await?,
            None => Vec::new(),
        };
        Ok(log_chunk(&String::from_utf8_lossy(&text), request))
    }

    async fn dry_run(&self, resolved_spec: &ResolvedSpec) -> Result<()> {
        let spec: Spec = provider_spec(resolved_spec)?;
        let host = self.host(&resolved_spec.zone)?;
        let checking = async {
            let mut connection = host.connect().await?;
            let pool = build::check(&mut connection, &spec).await?;
            if let Some(pool) = &pool
                && let Some(image) = images::find(&mut connection, pool, spec.image()).await?
            {
                return build::disk_bytes(&spec, &image).map(drop);
            }
            match images::url_of(spec.image())? {
                Some(source) => images::check(&source).await,
                None => Err(lacking(format!(
                    "it has no image {:?}; name its storagePool too, or give a URL",
                    spec.image()
                ))),
            }
        };
        checking.await.map_err(|fault| host.blame(fault))
    }

    async fn check_hosts(&self) -> Result<Vec<HostCheck>> {
        let check =
            async |host: &Host| HostCheck { name: host.zone.clone(), state: describe(host).await };
        Ok(join_all(self.hosts.values().map(|host| check(host))).await)
    }
}
