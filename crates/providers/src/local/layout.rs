//! What the local provider keeps on disk, and the names that it takes on the host.

use std::{
    io,
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use stockman_api::{
    Cidr, Digest, Fault, FaultKind, Instance, MachineId, MachineType, StoreIdentity, Subnet,
    agent::{USER_DATA_FILE, UserData},
};
use stockman_api::{HomeId, agent::LOG_DIR};
use stockman_disk as disk;
use stockman_supervisor::{Presence, logs};

use super::{leases::Leases, volumes::Volumes};
use crate::{Hosting, records_folder::RecordsFolder};

/// Apart from these three, each child of a home's cgroup is a machine's, and has the name of its folder.
pub const ROUTER_CGROUP: &str = "router";
pub const OUTBOUND_CGROUP: &str = "outbound";
/// Holds a group for each tenant, which holds that tenant's control-plane machines. The kernel
/// divides the CPU among siblings, so a tenant gains no share by having more machines.
pub const TENANTS_CGROUP: &str = "tenants";

/// The name of a Machine's folder and cgroup, and the last part of its provider ID.
pub fn name_of(machine: &MachineId) -> String {
    format!("{}-{:.10}", machine.name, Digest::of(machine.uid.as_str()).to_string())
}

/// One home's share of the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    /// The home's id. It is in the name of every link and cgroup, so that homes stay apart.
    pub id: HomeId,
    pub dir: PathBuf,
    /// Holds every subnet. Its last four addresses join the router to the host.
    pub range: Cidr,
    /// The `stockman` program.
    pub binary: PathBuf,
    /// Files named by checksum, which machines may read.
    pub preloaded: PathBuf,
    /// Searched for nft and pasta.
    pub programs: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineRecord {
    pub site: String,
    /// Its `power` is never read from here.
    pub instance: Instance,
    pub subnet: Cidr,
    pub machine_type: MachineType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosting: Option<Hosting>,
}

#[derive(Clone, Debug)]
pub struct MachineDir(pub PathBuf);

impl Host {
    fn uplink_address(&self, from_end: u32) -> Ipv4Net {
        Ipv4Net::new_assert(Ipv4Addr::from_bits(self.range.broadcast().to_bits() - from_end), 30)
    }

    /// Where machines reach the host.
    pub fn address(&self) -> Ipv4Net {
        self.uplink_address(1)
    }

    pub(super) fn router_address(&self) -> Ipv4Net {
        self.uplink_address(2)
    }

    pub(super) fn link_name(&self) -> String {
        format!("stock{}", self.id)
    }

    pub(super) fn cgroup(&self) -> PathBuf {
        format!("stockman-{}", self.id).into()
    }

    pub(super) fn tenant_cgroup(&self, tenant: &str) -> PathBuf {
        // The prefix keeps a tenant's name apart from the kernel's files, such as `tasks`.
        self.cgroup().join(TENANTS_CGROUP).join(format!("tenant-{tenant}"))
    }

    pub(super) fn machine_cgroup(
        &self,
        machine: &MachineDir,
        hosting: Option<&Hosting>,
    ) -> PathBuf {
        let parent = hosting.map_or(self.cgroup(), |hosting| self.tenant_cgroup(&hosting.tenant));
        parent.join(machine.name())
    }

    pub(super) fn router(&self) -> Presence {
        Presence(self.dir.join("router.lock"))
    }

    pub(super) fn outbound(&self) -> Presence {
        Presence(self.dir.join("outbound.lock"))
    }

    pub(super) fn machine(&self, instance: &Instance) -> MachineDir {
        self.machine_named(instance.provider_id.as_str().rsplit('/').next().unwrap_or_default())
    }

    pub(super) fn machine_named(&self, name: &str) -> MachineDir {
        MachineDir(self.records_folder().path.join(name))
    }

    pub(super) fn records_folder(&self) -> RecordsFolder {
        RecordsFolder::new(&self.dir, self.dir.join("machines"))
    }

    pub(super) fn leases(&self) -> Leases {
        Leases(self.records_folder().marker())
    }

    pub(super) fn volumes(&self, namespace: &str) -> Volumes {
        Volumes(self.dir.join("volumes").join(namespace))
    }

    /// For copies on their way into or out of a backup. No namespace can have this name.
    pub(super) fn volume_scratch(&self) -> PathBuf {
        self.dir.join("volumes/.scratch")
    }

    /// Where detached clusters' machines go. It lies beside the home, which they outlive.
    pub fn detached(&self) -> Host {
        let mut dir = self.dir.parent().unwrap_or(&self.dir).as_os_str().to_owned();
        dir.push(".detached");
        Host { dir: dir.into(), ..self.clone() }
    }

    pub(super) fn check_subnet(
        &self,
        subnet: &Subnet,
        machines: &[MachineRecord],
    ) -> Result<(), Fault> {
        let invalid = |cause: String| {
            Err(Fault::new(
                FaultKind::Invalid,
                format!("subnet {} ({}) {cause}", subnet.name, subnet.cidr),
            ))
        };
        let uplink = Cidr(self.address().trunc());
        if !self.range.contains(&*subnet.cidr) || subnet.cidr.overlaps(&uplink) {
            return invalid(format!(
                "must lie within this home's range {}, and outside {uplink}",
                self.range
            ));
        }
        match machines
            .iter()
            .find(|machine| machine.subnet != subnet.cidr && machine.subnet.overlaps(&subnet.cidr))
        {
            Some(other) => {
                invalid(format!("overlaps {}, which is in use; choose another range", other.subnet))
            }
            None => Ok(()),
        }
    }
}

impl MachineDir {
    pub fn name(&self) -> &Path {
        self.0.file_name().map_or(&self.0, Path::new)
    }

    pub fn root(&self) -> PathBuf {
        self.0.join("root")
    }

    /// Where an absolute path of the machine is, as the host sees it.
    pub fn inside(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root().join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    pub fn console(&self) -> PathBuf {
        logs::path(&self.inside(LOG_DIR), "agent")
    }

    pub fn presence(&self) -> Presence {
        Presence(self.0.join("running.lock"))
    }

    pub fn record(&self) -> io::Result<Option<MachineRecord>> {
        disk::read_json(&self.0.join("instance.json"))
    }

    /// It has booted, and its removal has not got past its files.
    pub fn has_a_used_disk(&self) -> bool {
        self.presence().0.exists() && self.root().exists()
    }

    /// The record comes last, and with it the machine exists.
    pub fn create(&self, record: &MachineRecord, user_data: &UserData) -> io::Result<()> {
        let write = || {
            disk::create_dir(&self.0, disk::PRIVATE)?;
            // Made directly, so that the machine's files are root's and not the home owner's.
            fs_err::create_dir_all(self.root())?;
            disk::write_json(&self.inside(USER_DATA_FILE), user_data)?;
            disk::write_json(&self.0.join("instance.json"), record)
        };
        write().inspect_err(|_| drop(disk::remove(&self.0)))
    }

    pub fn retag(&self, store: StoreIdentity) -> io::Result<()> {
        let Some(mut record) = self.record()? else { return Ok(()) };
        record.instance.owner.store = store;
        disk::write_json(&self.0.join("instance.json"), &record)
    }

    /// Keeps boots and deletions apart, across processes. `None` when the machine is gone.
    pub fn lock(&self) -> io::Result<Option<fs_err::File>> {
        let Some(folder) = disk::optional(fs_err::File::open(&self.0))? else { return Ok(None) };
        folder.lock()?;
        Ok(Some(folder))
    }

    /// The record goes last, so that an interrupted removal is found and finished.
    pub fn remove(&self) -> io::Result<()> {
        disk::remove(&self.root())?;
        disk::remove(&self.0)
    }
}
