//! A machine's cgroups, in version 1 or 2. They hang from the root of each hierarchy, so that
//! restarting the manager's own service does not end them.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use nix::unistd::{AccessFlags, access};
use stockman_api::MachineType;
use stockman_disk as disk;

pub const MOUNT_POINT: &str = "/sys/fs/cgroup";
const NEEDED: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];
/// For the agent and the node's own components, on top of what the machine type gives to pods.
const OVERHEAD_MIB: u64 = 384;
/// A group stays busy until the kernel has reaped its killed processes, for which ten seconds are plenty.
const WHILE_BUSY: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(500);

#[derive(Clone, Debug)]
pub struct Hierarchy {
    pub path: PathBuf,
    /// Version 1's mount options, such as `cpu` and `cpuacct`. `None` for version 2.
    pub controllers: Option<Vec<String>>,
}

impl Hierarchy {
    fn has(&self, controller: &str) -> bool {
        self.controllers.iter().flatten().any(|name| name == controller)
    }

    /// The only hierarchy of a host that has no version 1.
    pub fn is_unified(&self) -> bool {
        self.controllers.is_none() && self.path == Path::new(MOUNT_POINT)
    }
}

pub fn hierarchies() -> io::Result<Vec<Hierarchy>> {
    let mounts = procfs::process::Process::myself()
        .and_then(|process| process.mountinfo())
        .map_err(io::Error::other)?;
    let mut found: Vec<Hierarchy> = Vec::new();
    for mount in mounts.into_iter().filter(|mount| mount.mount_point.starts_with(MOUNT_POINT)) {
        let option = |(name, value): (&String, &Option<String>)| match (name.as_str(), value) {
            ("name", Some(value)) => Some(format!("name={value}")),
            ("rw" | "ro" | "seclabel" | "clone_children", _) | (_, Some(_)) => None,
            _ => Some(name.clone()),
        };
        let controllers = match mount.fs_type.as_str() {
            "cgroup" => Some(mount.super_options.iter().filter_map(option).collect()),
            "cgroup2" => None,
            _ => continue,
        };
        // A mount can be listed and yet lie hidden under a later one.
        if mount.mount_point.join("cgroup.procs").exists() {
            found.retain(|earlier| earlier.path != mount.mount_point);
            found.push(Hierarchy { path: mount.mount_point, controllers });
        }
    }
    Ok(found)
}

/// Why the host's cgroups cannot hold a machine. No retry helps until its owner acts.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("no cgroups are mounted; run `mount -t cgroup2 none {MOUNT_POINT}`")]
    NotMounted,
    #[error("the {0} cgroup controller is off; mount it, or boot with cgroup_enable={0}")]
    ControllerOff(&'static str),
    #[error("{MOUNT_POINT} is read-only; in a container, run it privileged")]
    ReadOnly,
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

pub fn check(hierarchies: &[Hierarchy]) -> Result<(), Unusable> {
    if hierarchies.is_empty() {
        return Err(Unusable::NotMounted);
    }
    let in_version_2 = match hierarchies.iter().find(|hierarchy| hierarchy.is_unified()) {
        Some(unified) => Some(fs_err::read_to_string(unified.path.join("cgroup.controllers"))?),
        None => None,
    };
    for controller in NEEDED {
        let is_on = match &in_version_2 {
            Some(offered) => offered.split_whitespace().any(|name| name == controller),
            None => hierarchies.iter().any(|hierarchy| hierarchy.has(controller)),
        };
        if !is_on {
            return Err(Unusable::ControllerOff(controller));
        }
    }
    if hierarchies.iter().any(|hierarchy| access(&hierarchy.path, AccessFlags::W_OK).is_err()) {
        return Err(Unusable::ReadOnly);
    }
    Ok(())
}

/// Moves the calling process into `group`.
pub fn join(group: &Path, size: Option<&MachineType>) -> io::Result<()> {
    join_in(&hierarchies()?, group, size)
}

fn join_in(hierarchies: &[Hierarchy], group: &Path, size: Option<&MachineType>) -> io::Result<()> {
    for hierarchy in hierarchies {
        let mut path = hierarchy.path.clone();
        for part in group {
            let parent = path.clone();
            path.push(part);
            if hierarchy.is_unified() {
                delegate(&parent)?;
            }
            fs_err::create_dir_all(&path)?;
            // A version 1 cpuset starts empty, and takes no process like that.
            for file in ["cpuset.cpus", "cpuset.mems"].iter().filter(|_| hierarchy.has("cpuset")) {
                if fs_err::read_to_string(path.join(file))?.trim().is_empty() {
                    fs_err::write(path.join(file), fs_err::read(parent.join(file))?)?;
                }
            }
        }
        if let Some(machine_type) = size {
            limit(hierarchy, &path, machine_type)?;
        }
        fs_err::write(path.join("cgroup.procs"), "0")?;
    }
    Ok(())
}

/// A version 2 group that hands out controllers may hold no process itself, so the calling
/// process moves into a child of `group`.
pub fn step_aside(group: &Path) -> io::Result<()> {
    let Some(unified) = hierarchies()?.into_iter().find(Hierarchy::is_unified) else {
        return Ok(());
    };
    let group = unified.path.join(group);
    fs_err::create_dir(group.join("init"))?;
    fs_err::write(group.join("init/cgroup.procs"), "0")?;
    delegate(&group)
}

/// Lets the children of a version 2 group use the controllers that a kubelet wants.
fn delegate(group: &Path) -> io::Result<()> {
    let enabled = fs_err::read_to_string(group.join("cgroup.subtree_control"))?;
    for controller in fs_err::read_to_string(group.join("cgroup.controllers"))?.split_whitespace() {
        let wanted = NEEDED.contains(&controller) || ["io", "hugetlb"].contains(&controller);
        if wanted && !enabled.split_whitespace().any(|name| name == controller) {
            fs_err::write(group.join("cgroup.subtree_control"), format!("+{controller}"))?;
        }
    }
    Ok(())
}

fn limit(hierarchy: &Hierarchy, group: &Path, machine_type: &MachineType) -> io::Result<()> {
    limit_memory_in(hierarchy, group, (u64::from(machine_type.memory_mib) + OVERHEAD_MIB) << 20)?;
    if hierarchy.is_unified() {
        fs_err::write(
            group.join("cpu.max"),
            format!("{} 100000", u64::from(machine_type.cpus) * 100_000),
        )?;
    }
    // A weight and no quota: version 1 refuses to start a pod whose limit is above its machine's.
    if hierarchy.has("cpu") {
        fs_err::write(group.join("cpu.shares"), (machine_type.cpus * 1024).to_string())?;
    }
    Ok(())
}

fn limit_memory_in(hierarchy: &Hierarchy, group: &Path, bytes: u64) -> io::Result<()> {
    if hierarchy.is_unified() {
        fs_err::write(group.join("memory.max"), bytes.to_string())?;
    }
    if hierarchy.has("memory") {
        fs_err::write(group.join("memory.limit_in_bytes"), bytes.to_string())?;
    }
    Ok(())
}

/// Bounds the memory of all that is in `group`, or below it.
pub fn limit_memory(group: &Path, bytes: u64) -> io::Result<()> {
    for hierarchy in hierarchies()? {
        match limit_memory_in(&hierarchy, &hierarchy.path.join(group), bytes) {
            // Version 1 refuses a limit below what is in use. The earlier limit then stays.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {}
            result => result?,
        }
    }
    Ok(())
}

/// Adds the limits that only a machine without pods can have.
pub fn limit_control_plane(group: &Path, cpus: u32, threads: u32) -> io::Result<()> {
    for hierarchy in hierarchies()? {
        let path = hierarchy.path.join(group);
        if hierarchy.is_unified() || hierarchy.has("pids") {
            fs_err::write(path.join("pids.max"), threads.to_string())?;
        }
        // Version 2 has its quota already, and a kernel may be built without version 1's.
        let quota = path.join("cpu.cfs_quota_us");
        if quota.exists() {
            fs_err::write(quota, (u64::from(cpus) * 100_000).to_string())?;
        }
    }
    Ok(())
}

/// Where `group` is in one of the hierarchies that every machine joins.
pub fn path(group: &Path) -> io::Result<Option<PathBuf>> {
    let joined = hierarchies()?.into_iter().find(|found| found.is_unified() || found.has("pids"));
    Ok(joined.map(|hierarchy| hierarchy.path.join(group)))
}

/// The groups directly below the one at `path`, which need not exist.
pub fn children(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut groups = Vec::new();
    for entry in disk::optional(fs_err::read_dir(path))?.into_iter().flatten() {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            groups.push(entry.path());
        }
    }
    Ok(groups)
}

/// Whether a process lives in the group at `path`, or below it.
pub fn has_processes(path: &Path) -> io::Result<bool> {
    let pids = disk::optional(fs_err::read(path.join("cgroup.procs")))?;
    if pids.is_some_and(|pids| !pids.is_empty()) {
        return Ok(true);
    }
    for child in children(path)? {
        if has_processes(&child)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Removes `group` and all below it, once their processes have finished ending.
pub async fn remove(group: &Path) -> io::Result<()> {
    for hierarchy in hierarchies()? {
        let path = hierarchy.path.join(group);
        let try_once = || std::future::ready(disk::optional(remove_tree(&path)));
        try_once
            .retry(WHILE_BUSY)
            .when(|error| error.kind() == io::ErrorKind::ResourceBusy)
            .await?;
    }
    Ok(())
}

fn remove_tree(group: &Path) -> io::Result<()> {
    for entry in fs_err::read_dir(group)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            disk::optional(remove_tree(&entry.path()))?;
        }
    }
    fs_err::remove_dir(group)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// A plain folder in place of a version 1 hierarchy.
    fn hierarchy(dir: &Path, controllers: &[&str]) -> Hierarchy {
        let controllers = controllers.iter().map(|name| (*name).to_owned()).collect();
        Hierarchy { path: dir.to_owned(), controllers: Some(controllers) }
    }

    #[test]
    fn a_host_needs_each_controller_in_a_hierarchy_that_can_be_written() {
        let dir = tempfile::tempdir().unwrap();
        assert!(matches!(check(&[]), Err(Unusable::NotMounted)));
        let mut mounted = vec![hierarchy(dir.path(), &["cpu", "cpuset", "memory"])];
        assert!(matches!(check(&mounted), Err(Unusable::ControllerOff("pids"))));
        mounted.push(hierarchy(dir.path(), &["pids"]));
        check(&mounted).unwrap();
        mounted.push(hierarchy(&dir.path().join("missing"), &["blkio"]));
        assert!(matches!(check(&mounted), Err(Unusable::ReadOnly)));
    }

    #[test]
    fn a_machine_gets_its_limits_and_its_parents_cpus() {
        let dir = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("cpuset.cpus", "0-3"),
            ("cpuset.mems", "0"),
            ("a/cpuset.cpus", "\n"),
            ("a/cpuset.mems", "1"),
        ] {
            disk::write(&dir.path().join(file), text).unwrap();
        }
        let size = MachineType { cpus: 2, memory_mib: 640, ..MachineType::default() };
        let mounted = [hierarchy(dir.path(), &["cpu", "cpuset", "memory"])];
        join_in(&mounted, Path::new("a"), Some(&size)).unwrap();
        let files =
            ["cpuset.cpus", "cpuset.mems", "memory.limit_in_bytes", "cpu.shares", "cgroup.procs"];
        let written =
            files.map(|file| fs::read_to_string(dir.path().join("a").join(file)).unwrap());
        assert_eq!(written, ["0-3", "1", "1073741824", "2048", "0"]);
    }

    #[test]
    fn only_wanted_controllers_that_are_off_are_delegated() {
        let dir = tempfile::tempdir().unwrap();
        let control = dir.path().join("cgroup.subtree_control");
        fs::write(dir.path().join("cgroup.controllers"), "memory cpu rdma\n").unwrap();
        fs::write(&control, "cpu\n").unwrap();
        delegate(dir.path()).unwrap();
        assert_eq!(fs::read_to_string(control).unwrap(), "+memory");
    }

    #[test]
    fn a_group_is_removed_with_all_below_it() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir_all(dir.path().join("a/b/c")).unwrap();
        remove_tree(&dir.path().join("a")).unwrap();
        assert_eq!(children(dir.path()).unwrap(), [] as [PathBuf; 0]);
    }
}
