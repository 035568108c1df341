//! The procedures that Stockman calls, by their numbers in libvirt's `remote_protocol.x`.

use stockman_api::{Fault, FaultKind, Hypervisor};
use uuid::Uuid;

use super::{
    rpc::{Connection, garbled},
    xdr::{Arguments, Reply},
};
use crate::Result;

mod procedure {
    pub const OPEN: u32 = 1;
    pub const CAPABILITIES: u32 = 7;
    pub const DOMAIN_START: u32 = 9;
    pub const DOMAIN_DEFINE: u32 = 11;
    pub const DOMAIN_DESTROY: u32 = 12;
    pub const DOMAIN_XML: u32 = 14;
    pub const DOMAIN_BY_UUID: u32 = 24;
    pub const DOMAIN_SET_AUTOSTART: u32 = 29;
    pub const NETWORK_START: u32 = 39;
    pub const NETWORK_DEFINE: u32 = 41;
    pub const NETWORK_DESTROY: u32 = 42;
    pub const NETWORK_BY_NAME: u32 = 46;
    pub const NETWORK_SET_AUTOSTART: u32 = 48;
    pub const NETWORK_UNDEFINE: u32 = 49;
    pub const AUTH_LIST: u32 = 66;
    pub const AUTH_POLKIT: u32 = 70;
    pub const POOL_DEFINE: u32 = 77;
    pub const POOL_START: u32 = 78;
    pub const POOL_REFRESH: u32 = 83;
    pub const POOL_BY_NAME: u32 = 84;
    pub const POOL_INFO: u32 = 87;
    pub const POOL_SET_AUTOSTART: u32 = 90;
    pub const VOLUME_CREATE: u32 = 93;
    pub const VOLUME_DELETE: u32 = 94;
    pub const VOLUME_INFO: u32 = 98;
    pub const VOLUME_XML: u32 = 99;
    pub const VOLUME_PATH: u32 = 100;
    pub const FREE_MEMORY: u32 = 102;
    pub const INTERFACE_BY_NAME: u32 = 128;
    pub const NETWORK_IS_ACTIVE: u32 = 152;
    pub const FILTER_BY_NAME: u32 = 175;
    pub const VOLUME_UPLOAD: u32 = 208;
    pub const VOLUME_DOWNLOAD: u32 = 209;
    pub const DOMAIN_UNDEFINE: u32 = 231;
    pub const DOMAIN_SET_METADATA: u32 = 264;
    pub const DOMAINS: u32 = 273;
    pub const VOLUMES: u32 = 282;
}
use procedure::*;

const NO_FLAGS: u32 = 0;
const NO_LOGIN: u32 = 0;
const POLKIT: u32 = 2;
const POOL_RUNS: u32 = 2;
const MAKE_FOLDER_TOO: u32 = 1;
const METADATA_ELEMENT: u32 = 2;
const AFFECT_RUNNING: u32 = 1;
const AFFECT_DEFINITION: u32 = 2;
/// Its saved state, and libvirt's records of its snapshots and checkpoints.
const WITH_ITS_RECORDS: u32 = 1 | 2 | 16;
/// The id of a domain that does not run.
const NO_ID: u32 = u32::MAX;

#[derive(Clone)]
pub struct Domain {
    pub name: String,
    pub uuid: Uuid,
    id: u32,
}

/// A storage pool or a network.
#[derive(Clone)]
pub struct Named {
    pub name: String,
    pub uuid: Uuid,
}

#[derive(Clone)]
pub struct Volume {
    pool: String,
    pub name: String,
    key: String,
}

fn none() -> Arguments {
    Arguments::default()
}

impl Domain {
    fn read(reply: &mut Reply) -> Option<Self> {
        Some(Self { name: reply.text()?, uuid: reply.uuid()?, id: reply.word()? })
    }

    fn first(&self) -> Arguments {
        none().text(&self.name).uuid(&self.uuid).word(self.id)
    }

    /// As of when it was looked up. One that is paused counts, since nothing says that it is off.
    pub fn runs(&self) -> bool {
        self.id != NO_ID
    }
}

impl Named {
    fn read(reply: &mut Reply) -> Option<Self> {
        Some(Self { name: reply.text()?, uuid: reply.uuid()? })
    }

    fn first(&self) -> Arguments {
        none().text(&self.name).uuid(&self.uuid)
    }
}

impl Volume {
    fn read(reply: &mut Reply) -> Option<Self> {
        Some(Self { pool: reply.text()?, name: reply.text()?, key: reply.text()? })
    }

    fn first(&self) -> Arguments {
        none().text(&self.pool).text(&self.name).text(&self.key)
    }
}

impl Connection {
    async fn ask<T>(
        &mut self,
        procedure: u32,
        arguments: Arguments,
        read: fn(&mut Reply) -> Option<T>,
    ) -> Result<T> {
        read(&mut self.call(procedure, arguments).await?).ok_or_else(garbled)
    }

    async fn seek<T>(
        &mut self,
        procedure: u32,
        arguments: Arguments,
        read: fn(&mut Reply) -> Option<T>,
    ) -> Result<Option<T>> {
        let found = self.find(procedure, arguments).await?;
        found.map(|mut reply| read(&mut reply).ok_or_else(garbled)).transpose()
    }

    async fn act(&mut self, procedure: u32, arguments: Arguments) -> Result<()> {
        self.call(procedure, arguments).await.map(drop)
    }

    pub async fn open(&mut self) -> Result<()> {
        let ways = self.ask(AUTH_LIST, none(), |reply| reply.list(Reply::word)).await?;
        if ways.contains(&POLKIT) {
            self.act(AUTH_POLKIT, none()).await?;
        } else if !ways.contains(&NO_LOGIN) {
            let message =
                "libvirt asks for a password by SASL; use SSH, or TLS with auth_tls = \"none\"";
            return Err(Fault::new(FaultKind::Denied, message));
        }
        self.act(OPEN, none().some_text(Hypervisor::LOCAL_URI).word(NO_FLAGS)).await
    }

    pub async fn capabilities(&mut self) -> Result<String> {
        self.ask(CAPABILITIES, none(), Reply::text).await
    }

    pub async fn free_memory(&mut self) -> Result<u64> {
        self.ask(FREE_MEMORY, none(), Reply::long).await
    }

    pub async fn domains(&mut self) -> Result<Vec<Domain>> {
        self.ask(DOMAINS, none().word(1).word(NO_FLAGS), |reply| reply.list(Domain::read)).await
    }

    pub async fn domain(&mut self, uuid: &Uuid) -> Result<Option<Domain>> {
        self.seek(DOMAIN_BY_UUID, none().uuid(uuid), Domain::read).await
    }

    /// `None` if it has gone since it was listed.
    pub async fn describe(&mut self, domain: &Domain) -> Result<Option<String>> {
        self.seek(DOMAIN_XML, domain.first().word(NO_FLAGS), Reply::text).await
    }

    pub async fn define(&mut self, xml: &str) -> Result<Domain> {
        self.ask(DOMAIN_DEFINE, none().text(xml), Domain::read).await
    }

    /// From then on the host starts it at each boot, so that it needs no manager.
    pub async fn start(&mut self, domain: &Domain) -> Result<()> {
        if !domain.runs() {
            self.act(DOMAIN_START, domain.first()).await?;
        }
        self.act(DOMAIN_SET_AUTOSTART, domain.first().word(1)).await
    }

    /// Returns the domain as it is afterwards.
    pub async fn power_off(&mut self, domain: Domain) -> Result<Domain> {
        self.act(DOMAIN_SET_AUTOSTART, domain.first().word(0)).await?;
        if domain.runs() {
            self.act(DOMAIN_DESTROY, domain.first()).await?;
        }
        Ok(Domain { id: NO_ID, ..domain })
    }

    pub async fn undefine(&mut self, domain: &Domain) -> Result<()> {
        self.find(DOMAIN_UNDEFINE, domain.first().word(WITH_ITS_RECORDS)).await.map(drop)
    }

    /// Replaces the element of that prefix and XML namespace in the domain's metadata.
    pub async fn set_metadata(
        &mut self,
        domain: &Domain,
        (prefix, namespace): (&str, &str),
        xml: &str,
    ) -> Result<()> {
        let flags = AFFECT_DEFINITION | if domain.runs() { AFFECT_RUNNING } else { NO_FLAGS };
        let arguments = domain.first().word(METADATA_ELEMENT).some_text(xml);
        self.act(DOMAIN_SET_METADATA, arguments.some_text(prefix).some_text(namespace).word(flags))
            .await
    }

    pub async fn network(&mut self, name: &str) -> Result<Option<Named>> {
        self.seek(NETWORK_BY_NAME, none().text(name), Named::read).await
    }

    pub async fn define_network(&mut self, xml: &str) -> Result<Named> {
        self.ask(NETWORK_DEFINE, none().text(xml), Named::read).await
    }

    pub async fn network_runs(&mut self, network: &Named) -> Result<bool> {
        Ok(self.ask(NETWORK_IS_ACTIVE, network.first(), Reply::word).await? == 1)
    }

    pub async fn start_network(&mut self, network: &Named) -> Result<()> {
        self.act(NETWORK_SET_AUTOSTART, network.first().word(1)).await?;
        self.act(NETWORK_START, network.first()).await
    }

    pub async fn remove_network(&mut self, network: &Named) -> Result<()> {
        if self.network_runs(network).await? {
            self.act(NETWORK_DESTROY, network.first()).await?;
        }
        self.act(NETWORK_UNDEFINE, network.first()).await
    }

    /// Fails on a host whose libvirt has no driver for interfaces.
    pub async fn has_interface(&mut self, name: &str) -> Result<bool> {
        Ok(self.find(INTERFACE_BY_NAME, none().text(name)).await?.is_some())
    }

    pub async fn has_filter(&mut self, name: &str) -> Result<bool> {
        Ok(self.find(FILTER_BY_NAME, none().text(name)).await?.is_some())
    }

    pub async fn pool(&mut self, name: &str) -> Result<Option<Named>> {
        self.seek(POOL_BY_NAME, none().text(name), Named::read).await
    }

    pub async fn define_pool(&mut self, xml: &str) -> Result<Named> {
        self.ask(POOL_DEFINE, none().text(xml).word(NO_FLAGS), Named::read).await
    }

    pub async fn start_pool(&mut self, pool: &Named) -> Result<()> {
        self.act(POOL_SET_AUTOSTART, pool.first().word(1)).await?;
        self.act(POOL_START, pool.first().word(MAKE_FOLDER_TOO)).await
    }

    /// Has libvirt look at the pool's folder again.
    pub async fn refresh(&mut self, pool: &Named) -> Result<()> {
        self.act(POOL_REFRESH, pool.first().word(NO_FLAGS)).await
    }

    /// Its free bytes, or `None` if it is not started.
    pub async fn room(&mut self, pool: &Named) -> Result<Option<u64>> {
        self.ask(POOL_INFO, pool.first(), |reply| {
            let (state, _capacity, _used, free) =
                (reply.word()?, reply.long()?, reply.long()?, reply.long()?);
            Some((state == POOL_RUNS).then_some(free))
        })
        .await
    }

    pub async fn volumes(&mut self, pool: &Named) -> Result<Vec<Volume>> {
        self.ask(VOLUMES, pool.first().word(1).word(NO_FLAGS), |reply| reply.list(Volume::read))
            .await
    }

    pub async fn create_volume(&mut self, pool: &Named, xml: &str) -> Result<Volume> {
        self.ask(VOLUME_CREATE, pool.first().text(xml).word(NO_FLAGS), Volume::read).await
    }

    pub async fn delete_volume(&mut self, volume: &Volume) -> Result<()> {
        self.find(VOLUME_DELETE, volume.first().word(NO_FLAGS)).await.map(drop)
    }

    pub async fn describe_volume(&mut self, volume: &Volume) -> Result<String> {
        self.ask(VOLUME_XML, volume.first().word(NO_FLAGS), Reply::text).await
    }

    pub async fn path(&mut self, volume: &Volume) -> Result<String> {
        self.ask(VOLUME_PATH, volume.first(), Reply::text).await
    }

    pub async fn capacity(&mut self, volume: &Volume) -> Result<u64> {
        self.ask(VOLUME_INFO, volume.first(), |reply| reply.word().and_then(|_kind| reply.long()))
            .await
    }

    /// [`Self::write`] and [`Self::finish`] follow.
    pub async fn begin_upload(&mut self, volume: &Volume) -> Result<()> {
        self.act(VOLUME_UPLOAD, volume.first().long(0).long(0).word(NO_FLAGS)).await
    }

    /// Up to that many of its first bytes.
    pub async fn download(&mut self, volume: &Volume, length: usize) -> Result<Vec<u8>> {
        self.act(VOLUME_DOWNLOAD, volume.first().long(0).long(length as u64).word(NO_FLAGS))
            .await?;
        self.read(length).await
    }
}
