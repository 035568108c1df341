//! Bounds what a tenant's control plane can take of the manager's host.
//!
//! Its tenant decides how hard it works and how much it stores, and may be a stranger. So its machine
//! has a disk of its own, and shares one part of the CPU and memory with that tenant's others.

use std::{
    fs::{File, TryLockError},
    io,
    os::fd::AsRawFd,
    path::Path,
    time::{Duration, Instant},
};

use nix::mount::MsFlags;
use procfs::{Current, Meminfo};
use stockman_agent::LoopDevice;
use stockman_api::{MachineType, Quota, agent::LOG_DIR};
use stockman_disk as disk;
use stockman_supervisor::logs;

use super::{
    cgroups,
    error::{HelperError, Result},
    layout::{Host, MachineDir, TENANTS_CGROUP},
    root,
    survey::Survey,
    volumes,
};
use crate::Hosting;

/// The image that holds the machine's /var, which is where etcd and every component write.
const DISK: &str = "/var.ext4";
/// A control plane runs about a hundred. Each takes one of the host's process ids.
const MOST_THREADS: u32 = 2048;
/// The kernel writes out the last boot's file system after its processes have ended.
const UNMOUNT_TIMEOUT: Duration = Duration::from_secs(30);

/// The calling process has joined `group`, which is the machine's.
pub fn confine(host: &Host, group: &Path, hosting: &Hosting, size: &MachineType) -> io::Result<()> {
    let total = Meminfo::current().map_err(io::Error::other)?.mem_total;
    // The rest is for the manager and its store.
    cgroups::limit_memory(&host.cgroup().join(TENANTS_CGROUP), total / 4 * 3)?;
    let records = Survey::of_folder(host)?.records;
    let hostings = records.iter().filter_map(|record| record.hosting.as_ref());
    let share = tenants_memory(total, hostings.filter(|other| other.tenant == hosting.tenant));
    cgroups::limit_memory(&host.tenant_cgroup(&hosting.tenant), share)?;
    cgroups::limit_control_plane(group, size.cpus, MOST_THREADS)
}

/// Half of the host's, unless the operator had granted more when one of its machines was made.
fn tenants_memory<'a>(host_bytes: u64, machines: impl Iterator<Item = &'a Hosting>) -> u64 {
    let granted = machines.filter_map(|hosting| hosting.granted_memory_mib);
    granted.map(|mib| u64::from(mib) << 20).fold(host_bytes / 2, u64::max)
}

/// A machine that has booted before never gets an empty disk in place of its own.
pub fn make_disk(machine: &MachineDir) -> io::Result<()> {
    let image = machine.inside(DISK);
    if image.try_exists()? {
        return Ok(());
    }
    if machine.has_a_used_disk() {
        return Err(io::Error::other(format!("{} is missing; put it back", image.display())));
    }
    let draft = image.with_extension("draft");
    disk::remove(&draft)?;
    volumes::make_sparse_image(&draft, Quota::HOSTED_MACHINE_DISK_GIB << 30)?.sync_all()?;
    fs_err::rename(draft, image)?;
    fs_err::File::open(machine.root())?.sync_all()
}

/// The calling process has entered the machine's root.
pub fn mount_disk() -> Result<()> {
    let image: File = fs_err::OpenOptions::new().read(true).write(true).open(DISK)?.into();
    lock(&image)?;
    let device =
        LoopDevice::attach(&image).map_err(|error| HelperError::Disk(error.to_string()))?;
    // The agent's own log stays outside, so that the host can read why a machine does not come up.
    let agent_log = logs::path(Path::new(LOG_DIR), "agent");
    let outside = fs_err::File::open(&agent_log)?;
    // With `discard`, the space of a deleted file goes back to the host.
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    root::mount(&device.path, Path::new("/var"), Some("ext4"), flags, "discard,noinit_itable")?;
    disk::link(Path::new("../run"), Path::new("/var/run"))?;
    root::bind(Path::new(&format!("/proc/self/fd/{}", outside.as_raw_fd())), &agent_log)
}

/// A loop device holds this lock until it is detached. Two mounts at once would corrupt the image.
fn lock(image: &File) -> Result<()> {
    let deadline = Instant::now() + UNMOUNT_TIMEOUT;
    loop {
        match image.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                return Err(HelperError::Disk("the last boot still has it mounted".to_owned()));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::MetadataExt};

    use super::*;

    #[test]
    fn a_tenant_gets_half_of_the_memory_unless_it_was_granted_more() {
        let share = |grants: [Option<u32>; 2]| {
            let machines = grants
                .map(|granted_memory_mib| Hosting { tenant: "acme".into(), granted_memory_mib });
            tenants_memory(8 << 30, machines.iter()) >> 20
        };
        assert_eq!(share([None, Some(1024)]), 4096);
        assert_eq!(share([Some(6000), None]), 6000);
    }

    #[test]
    fn a_disk_takes_little_space_at_first_and_is_never_made_afresh() {
        let dir = tempfile::tempdir_in("/var/tmp").unwrap();
        let machine = MachineDir(dir.path().to_owned());
        fs::create_dir(machine.root()).unwrap();
        make_disk(&machine).unwrap();
        let made = fs::metadata(machine.inside(DISK)).unwrap();
        assert_eq!(made.len(), 8 << 30);
        assert!(made.blocks() * 512 < 128 << 20);

        fs::write(machine.presence().0, "").unwrap();
        make_disk(&machine).unwrap();
        assert_eq!(fs::metadata(machine.inside(DISK)).unwrap().ino(), made.ino());
        fs::remove_file(machine.inside(DISK)).unwrap();
        assert!(make_disk(&machine).unwrap_err().to_string().contains("put it back"));
    }
}
