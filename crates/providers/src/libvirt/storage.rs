//! A host's storage pools, and the volumes of one machine.

use stockman_api::Fault;

use super::{
    calls::{Named, Volume},
    network::lacking,
    record::Record,
    rpc::Connection,
};
use crate::{Result, cloud::xml::leaf};

/// Starts the name of all that Stockman keeps in a pool.
pub const PREFIX: &str = "stockman-";
/// A new disk takes about this much at its first boot. It grows later, so this reserves nothing.
const LEAST_ROOM: u64 = 2 << 30;

/// A pool that Stockman makes where it is missing.
#[derive(Clone, Copy)]
pub struct OwnPool {
    pub name: &'static str,
    pub folder: &'static str,
}

/// It lies where AppArmor and SELinux expect disks.
pub const DISKS: OwnPool = OwnPool { name: "stockman", folder: "/var/lib/libvirt/images/stockman" };
/// libvirt lets a client read a file only as a volume, and its logger write only among its logs.
pub const CONSOLES: OwnPool =
    OwnPool { name: "stockman-consoles", folder: "/var/log/libvirt/stockman" };

impl OwnPool {
    pub async fn ensure(self, host: &mut Connection) -> Result<Named> {
        let pool = match host.pool(self.name).await? {
            Some(pool) => pool,
            None => {
                let Self { name, folder } = self;
                host.define_pool(&format!("<pool type='dir'><name>{name}</name><target><path>{folder}</path></target></pool>")).await?
            }
        };
        if host.room(&pool).await?.is_none() {
            host.start_pool(&pool).await?;
        }
        Ok(pool)
    }
}

/// Returns `None` for Stockman's own pool while that is yet to be started. It changes nothing.
pub async fn pool_with_room(host: &mut Connection, given: &str) -> Result<Option<Named>> {
    let name = if given.is_empty() { DISKS.name } else { given };
    let Some(pool) = host.pool(name).await? else {
        let absent =
            lacking(format!("it has no storage pool {name:?}; make it, or correct the Site"));
        return if given.is_empty() { Ok(None) } else { Err(absent) };
    };
    // libvirt counts the free space only when it is asked to look.
    host.refresh(&pool).await.ok();
    match host.room(&pool).await? {
        Some(free) if free >= LEAST_ROOM => Ok(Some(pool)),
        Some(free) => Err(lacking(format!(
            "its storage pool {name:?} is full, with under {} GiB free; free at least {} GiB",
            (free >> 30) + 1,
            LEAST_ROOM >> 30
        ))),
        None if given.is_empty() => Ok(None),
        None => Err(lacking(format!(
            "its storage pool {name:?} is not started; run `virsh pool-start` and `virsh pool-autostart`"
        ))),
    }
}

/// libvirt refuses to look again while another volume is being made, and its last look then serves.
pub async fn fresh_volumes(host: &mut Connection, pool: &Named) -> Result<Vec<Volume>> {
    host.refresh(pool).await.ok();
    host.volumes(pool).await
}

/// `more` follows the target in the volume's XML.
pub async fn create_volume(
    host: &mut Connection,
    pool: &Named,
    name: &str,
    (format, bytes): (&str, u64),
    more: &str,
) -> Result<Volume> {
    let target = format!(
        "<target><format type='{format}'/><permissions><mode>0600</mode></permissions></target>"
    );
    let sizes = format!("<capacity>{bytes}</capacity><allocation>0</allocation>");
    host.create_volume(
        pool,
        &format!("<volume>{}{sizes}{target}{more}</volume>", leaf("name", name)),
    )
    .await
}

pub struct MachineVolumes {
    pub disk: Option<Volume>,
    pub seed: Option<Volume>,
}

impl Record {
    pub fn disk_name(&self) -> String {
        format!("{PREFIX}{}.qcow2", self.uid())
    }

    pub fn seed_name(&self) -> String {
        format!("{PREFIX}{}.seed", self.uid())
    }

    pub fn console_name(&self) -> String {
        format!("{}.log", self.uid())
    }

    /// Fails if the pool is out of sight, or is not the one in which they were made.
    pub async fn volumes(&self, host: &mut Connection) -> Result<MachineVolumes> {
        let name = &self.layout.pool;
        let pool =
            host.pool(name).await?.filter(|pool| pool.uuid.to_string() == self.layout.pool_uuid);
        let pool = pool.ok_or_else(|| {
            Fault::transient(format!(
                "it no longer has the storage pool {name:?} with the uuid {}; define that again, or give the zone its own host back",
                self.layout.pool_uuid
            ))
        })?;
        let all = fresh_volumes(host, &pool).await?;
        let named = |name: String| all.iter().find(|volume| volume.name == name).cloned();
        Ok(MachineVolumes { disk: named(self.disk_name()), seed: named(self.seed_name()) })
    }

    /// Its console's log, and the older parts that libvirt has split off.
    pub async fn console_logs(&self, host: &mut Connection) -> Result<Vec<Volume>> {
        let pool = CONSOLES.ensure(host).await?;
        let mut all = fresh_volumes(host, &pool).await?;
        all.retain(|log| log.name.starts_with(&self.console_name()));
        Ok(all)
    }
}
