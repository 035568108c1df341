//! Makes a machine and removes it. Each step looks for what an earlier try did.

use std::{collections::BTreeSet, sync::Arc};

use stockman_api::{Claims, Fault, FaultKind, ImageUrl, Instance, MachineId};

use super::{
    calls::{Domain, Named},
    domain::{self, Accelerator, Files, METADATA, record_in},
    images::{self, Image},
    network,
    record::{Attachment, Layout, Record, uuid_of},
    rpc::Connection,
    seed,
    session::{Host, Libvirt, is_of},
    spec::Spec,
    storage::{self, CONSOLES, DISKS, MachineVolumes, create_volume},
    survey::{Located, domains},
};
use crate::{Order, Result, addresses, cloud::tags};

const DEFAULT_DISK_GIB: u32 = 20;

/// Fails as making such a machine would, and changes nothing. Returns its pool, if that is there.
pub async fn check(connection: &mut Connection, spec: &Spec) -> Result<Option<Named>> {
    Accelerator::of(&connection.capabilities().await?)?;
    network::check(connection, &Attachment::of(spec.subnet()?)).await?;
    storage::pool_with_room(connection, &spec.storage_pool).await
}

pub fn disk_bytes(spec: &Spec, image: &Image) -> Result<u64> {
    let asked = u64::from(spec.disk_gib) << 30;
    match spec.disk_gib {
        0 => Ok(image.bytes.max(u64::from(DEFAULT_DISK_GIB) << 30)),
        _ if asked >= image.bytes => Ok(asked),
        gib => {
            Err(Fault::invalid(format!("its image's disk is larger than {gib} GiB; ask for more")))
        }
    }
}

/// The download is a task of its own, so that one which outlasts the call's time limit goes on.
async fn download(host: Arc<Host>, pool: Named, image: String, source: ImageUrl) -> Result<()> {
    let download = async move {
        let _turn = host.turns.downloading.lock().await;
        let mut connection = host.connect().await?;
        if images::find(&mut connection, &pool, &image).await?.is_some() {
            return Ok(());
        }
        images::remove_parts(&mut connection, &pool, &image).await?;
        let downloaded = images::download(&mut connection, &pool, &image, &source).await;
        if downloaded.is_err() {
            // The first connection may be in the middle of a stream.
            drop(connection);
            images::remove_parts(&mut host.connect().await?, &pool, &image).await?;
        }
        downloaded
    };
    tokio::spawn(download).await.map_err(Fault::transient)?
}

impl Libvirt {
    pub(super) async fn build(
        &self,
        host: &Arc<Host>,
        spec: &Spec,
        order: &Order,
    ) -> Result<Instance> {
        let mut connection = host.connect().await?;
        let found = connection.domain(&uuid_of(&order.owner.machine)?).await?;
        if let Some(domain) = &found
            && let Some(record) = connection.describe(domain).await?.as_deref().and_then(record_in)
            && record.is_finished()
        {
            return self.instance(&record, domain.runs());
        }
        let pool = {
            let _turn = host.turns.changing.lock().await;
            match check(&mut connection, spec).await? {
                Some(pool) => pool,
                None => DISKS.ensure(&mut connection).await?,
            }
        };
        if let Some(source) = images::url_of(spec.image())? {
            download(host.clone(), pool.clone(), spec.image().to_owned(), source).await?;
        }
        let image = images::find(&mut connection, &pool, spec.image()).await?;
        let image = image.ok_or(Fault::transient("its image has gone from the storage pool"))?;
        let disk_bytes = disk_bytes(spec, &image)?;

        let _turn = host.turns.changing.lock().await;
        let record = self.claim(&mut connection, spec, order, &pool).await?;
        let domain = match found {
            Some(domain) => domain,
            None if record.is_finished() => return self.instance(&record, false),
            None => {
                // With no domain, nothing has run from them, and a seed may be only half written.
                let MachineVolumes { disk, seed } = record.volumes(&mut connection).await?;
                for volume in disk.iter().chain(&seed) {
                    connection.delete_volume(volume).await?;
                }
                let seed = seed::image(spec, order, record.layout.address)?;
                let volume =
                    create_volume(&mut connection, &pool, &record.seed_name(), ("raw", 0), "")
                        .await?;
                connection.begin_upload(&volume).await?;
                connection.write(&seed).await?;
                connection.finish().await?;
                create_volume(
                    &mut connection,
                    &pool,
                    &record.disk_name(),
                    ("qcow2", disk_bytes),
                    &image.backing_store,
                )
                .await?;
                network::ensure_own(&mut connection, spec.subnet()?).await?;
                define(&mut connection, &order.owner.machine, &record).await?
            }
        };
        let record = self.boot(&mut connection, &domain, record).await?;
        self.instance(&record, true)
    }

    fn instance(&self, record: &Record, runs: bool) -> Result<Instance> {
        record
            .instance(&self.tagger, runs)
            .ok_or(Fault::invalid("another Site has a domain with its uid"))
    }

    /// Returns the Machine's claim, and makes one with the first free address if it has none.
    async fn claim(
        &self,
        connection: &mut Connection,
        spec: &Spec,
        order: &Order,
        pool: &Named,
    ) -> Result<Record> {
        let subnet = spec.subnet()?;
        // A restored store has no claims for what was made after its backup.
        let on_host = domains(connection).await?;
        let mut in_use: BTreeSet<_> =
            on_host.iter().filter_map(|(_, xml)| Some(record_in(xml)?.layout.address)).collect();
        in_use.extend(self.last_listed.lock().iter());
        let uid = order.owner.machine.uid.as_str();
        let tags = self.tagger.pairs(&order.owner);
        let edit = |claims: &mut Claims| {
            let mut taken = in_use.clone();
            taken.extend(
                claims.keys().filter_map(|address| address.parse::<std::net::Ipv4Addr>().ok()),
            );
            if !claims.values().any(|claim| is_of(claim, uid))
                && let Ok(address) = addresses::first_free(subnet, &taken)
            {
                let layout = Layout {
                    zone: spec.zone.clone(),
                    pool: pool.name.clone(),
                    pool_uuid: pool.uuid.to_string(),
                    cpus: spec.cpus,
                    memory_mib: spec.memory_mib,
                    attachment: Attachment::of(subnet),
                    address,
                    endpoint: order.endpoint,
                };
                claims.insert(address.to_string(), Record { tags: tags.clone(), layout }.pairs());
            }
        };
        let claims = self.store.claims(&self.site, &edit).await?;
        let own = claims.into_values().find(|claim| is_of(claim, uid)).and_then(Record::read);
        let message = format!(
            "subnet {} has no address left; widen its `machines`, or delete machines",
            subnet.name
        );
        own.ok_or(Fault::new(FaultKind::NoCapacity, message))
    }

    /// Starts the domain, and returns the record with this boot noted in it.
    pub(super) async fn boot(
        &self,
        connection: &mut Connection,
        domain: &Domain,
        record: Record,
    ) -> Result<Record> {
        let record = record.with(tags::now(tags::BOOTED));
        connection.start(domain).await?;
        let started = connection.domain(&domain.uuid).await?;
        self.store_record(connection, started.as_ref(), &record).await?;
        Ok(record)
    }

    /// The claim comes first. One that said "unfinished" of a machine that has run could cost its disk.
    pub(super) async fn store_record(
        &self,
        connection: &mut Connection,
        domain: Option<&Domain>,
        record: &Record,
    ) -> Result<()> {
        self.note(record).await?;
        match domain {
            Some(domain) => {
                connection.set_metadata(domain, METADATA, &domain::metadata(record)).await
            }
            None => Ok(()),
        }
    }

    pub(super) async fn remove(&self, located: Located<'_>) -> Result<()> {
        let Located { host, mut connection, record, domain } = located;
        let _turn = host.turns.changing.lock().await;
        let MachineVolumes { disk, seed } = record.volumes(&mut connection).await?;
        let mut others = domains(&mut connection).await?;
        others.retain(|(other, _)| other.uuid.to_string() != record.uid());
        if let Some((user, _)) = others.iter().find(|(_, xml)| xml.contains(&record.disk_name())) {
            return Err(Fault::transient(format!(
                "domain {} uses its disk; detach the disk there",
                user.name
            )));
        }
        let domain = match domain {
            Some(domain) => Some(connection.power_off(domain).await?),
            None => None,
        };
        // virt-clone shares a read-only disk with its copy, which could not start without it.
        let is_shared = others.iter().any(|(_, xml)| xml.contains(&record.seed_name()));
        let logs = record.console_logs(&mut connection).await?;
        for volume in disk.iter().chain(seed.iter().filter(|_| !is_shared)).chain(&logs) {
            connection.delete_volume(volume).await?;
        }
        if let Some(domain) = &domain {
            connection.undefine(domain).await?;
        }
        let others: Vec<String> = others.into_iter().map(|(_, xml)| xml).collect();
        network::remove_own_if_unused(&mut connection, &record.layout.attachment, &others).await?;
        self.forget(record.uid()).await
    }
}

pub async fn define(
    connection: &mut Connection,
    machine: &MachineId,
    record: &Record,
) -> Result<Domain> {
    let MachineVolumes { disk: Some(disk), seed: Some(seed) } = record.volumes(connection).await?
    else {
        return Err(Fault::transient(
            "its disk or its seed has gone from the storage pool; delete this Machine",
        ));
    };
    CONSOLES.ensure(connection).await?;
    let files = Files {
        disk: connection.path(&disk).await?,
        seed: connection.path(&seed).await?,
        console: format!("{}/{}", CONSOLES.folder, record.console_name()),
    };
    let accelerator = Accelerator::of(&connection.capabilities().await?)?;
    connection.define(&domain::xml(machine, record, &files, accelerator)).await
}
