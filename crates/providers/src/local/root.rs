//! A machine's file system: its own /etc and /var, the host's /usr read-only, and a /proc through
//! which its kubelet cannot change the host.

use std::{
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::{
    mount::{MntFlags, MsFlags, umount2},
    sched::{CloneFlags, unshare},
    sys::stat::{Mode, SFlag, makedev, mknod},
};
use stockman_api::agent::{BOOTS, PRELOADED_DIR, VOLUMES_DIR};
use stockman_disk as disk;

use super::{
    Host, cgroups,
    error::{HelperError, Result},
    layout::{MachineDir, MachineRecord},
    name_servers,
};
use crate::addresses;

pub const BINARY: &str = "/opt/stockman/stockman";

/// Folders or links that the machine shares with the host, where the host has them.
const SHARED: [&str; 11] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/etc/alternatives",
    "/etc/ssl/certs",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ca-certificates",
    "/etc/ld.so.cache",
];

/// The kubelet writes these unless it finds them set, and they belong to the whole host.
const MASKED_SYSCTLS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

const DEVICES: [(&str, u64, u64); 7] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
    ("net/tun", 10, 200),
];

pub fn mount(
    source: impl AsRef<Path>,
    target: &Path,
    kind: Option<&str>,
    flags: MsFlags,
    options: &str,
) -> Result<()> {
    let from = source.as_ref();
    nix::mount::mount(Some(from), target, kind, flags, Some(options)).map_err(|source| {
        HelperError::Mount { from: from.to_owned(), on: target.to_owned(), source }
    })
}

/// No mount that the calling process makes from now on reaches the host.
pub fn leave_host_mounts() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount("none", Path::new("/"), None, MsFlags::MS_REC | MsFlags::MS_PRIVATE, "")
}

fn fresh(kind: &str, target: &Path, options: &str) -> Result<()> {
    fs_err::create_dir_all(target)?;
    mount(kind, target, Some(kind), MsFlags::MS_NOSUID, options)
}

pub fn bind(source: &Path, target: &Path) -> Result<()> {
    if source.is_dir() {
        fs_err::create_dir_all(target)?;
    } else if !target.exists() {
        disk::write(target, "")?;
    }
    mount(source, target, None, MsFlags::MS_BIND, "")
}

fn make_read_only(target: &Path) -> Result<()> {
    mount("none", target, None, MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, "")
}

fn share(source: &Path, target: &Path) -> Result<()> {
    bind(source, target)?;
    make_read_only(target)
}

/// Returns a file that has to stay open for as long as the machine runs.
pub fn enter(host: &Host, machine: &MachineDir, record: &MachineRecord) -> Result<fs_err::File> {
    let hierarchies = cgroups::hierarchies()?;
    leave_host_mounts()?;
    let root = machine.root();
    bind(&root, &root)?;
    // The host's folder may be nodev or noexec, and the machine's own disk should not be.
    mount("none", &root, None, MsFlags::MS_BIND | MsFlags::MS_REMOUNT, "")?;
    write_etc(machine, record)?;
    for path in SHARED.map(Path::new).into_iter().filter(|path| path.exists()) {
        match std::fs::read_link(path) {
            Ok(target) if path.parent() == Some(Path::new("/")) => {
                disk::link(&target, &machine.inside(path))?
            }
            _ => share(path, &machine.inside(path))?,
        }
    }
    share(&host.binary, &machine.inside(BINARY))?;
    if host.preloaded.exists() {
        share(&host.preloaded, &machine.inside(PRELOADED_DIR))?;
    }
    fresh("tmpfs", &machine.inside("/run"), "mode=755")?;
    fresh("tmpfs", &machine.inside("/tmp"), "mode=1777")?;
    disk::link(Path::new("../run"), &machine.inside("/var/run"))?;
    mount_dev(&machine.inside("/dev"))?;
    pass_devices(machine, record)?;
    let boot_id = uuid::Uuid::new_v4().to_string();
    let sign_of_life = share_volumes(host, machine, record, &boot_id)?;
    mount_proc(machine, &boot_id)?;
    mount_sys(machine, &hierarchies)?;

    std::env::set_current_dir(&root)?;
    nix::unistd::pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    std::env::set_current_dir("/")?;
    // Volumes that the kubelet mounts have to reach pods that run already.
    mount("none", Path::new("/"), None, MsFlags::MS_REC | MsFlags::MS_SHARED, "")?;
    Ok(sign_of_life)
}

/// By the lock that this returns, other machines know that this one may still be writing.
fn share_volumes(
    host: &Host,
    machine: &MachineDir,
    record: &MachineRecord,
    boot_id: &str,
) -> Result<fs_err::File> {
    let shared = host.volumes(&record.instance.owner.machine.namespace).0;
    disk::create_dir(&shared, disk::PRIVATE)?;
    fs_err::create_dir_all(shared.join(BOOTS))?;
    let sign_of_life = fs_err::File::create(shared.join(BOOTS).join(boot_id))?;
    sign_of_life.lock()?;
    bind(&shared, &machine.inside(VOLUMES_DIR))?;
    Ok(sign_of_life)
}

fn write_etc(machine: &MachineDir, record: &MachineRecord) -> io::Result<()> {
    let id = &record.instance.owner.machine;
    let address = record.instance.address;
    let name_servers = name_servers::for_machine(addresses::gateway(record.subnet));
    let files = [
        ("hostname", format!("{}\n", id.name)),
        ("hosts", format!("127.0.0.1 localhost\n::1 localhost\n{address} {}\n", id.name)),
        ("machine-id", format!("{}\n", id.uid.as_str().replace('-', ""))),
        (
            "resolv.conf",
            name_servers.iter().map(|server| format!("nameserver {server}\n")).collect(),
        ),
        ("nsswitch.conf", "hosts: files dns\n".to_owned()),
        ("passwd", "root:x:0:0::/root:/bin/sh\n".to_owned()),
        ("group", "root:x:0:\n".to_owned()),
        ("os-release", "ID=stockman\nPRETTY_NAME=\"Stockman local machine\"\n".to_owned()),
    ];
    files
        .iter()
        .try_for_each(|(name, content)| fs_err::write(machine.inside("/etc").join(name), content))
}

fn mount_dev(dev: &Path) -> Result<()> {
    fresh("tmpfs", dev, "mode=755")?;
    fs_err::create_dir(dev.join("net"))?;
    for (name, major, minor) in DEVICES {
        mknod(&dev.join(name), SFlag::S_IFCHR, Mode::empty(), makedev(major, minor))?;
        fs_err::set_permissions(
            dev.join(name),
            std::os::unix::fs::PermissionsExt::from_mode(0o666),
        )?;
    }
    fresh("devpts", &dev.join("pts"), "newinstance,ptmxmode=0666,mode=0620")?;
    fresh("tmpfs", &dev.join("shm"), "mode=1777")?;
    // The kubelet insists on reading kmsg, and the host's is none of its business.
    for (name, target) in [("kmsg", "null"), ("ptmx", "pts/ptmx"), ("fd", "/proc/self/fd")] {
        disk::link(Path::new(target), &dev.join(name))?;
    }
    Ok(())
}

/// Copies of the host's own device files.
fn pass_devices(machine: &MachineDir, record: &MachineRecord) -> Result<()> {
    for path in record
        .machine_type
        .own_devices()
        .flat_map(|group| group.members())
        .flat_map(|(_, paths)| paths)
    {
        let original = fs_err::metadata(&path)?;
        let copy = machine.inside(&path);
        if !copy.exists() {
            fs_err::create_dir_all(copy.parent().unwrap_or(&copy))?;
            mknod(
                &copy,
                SFlag::from_bits_truncate(original.mode()) & SFlag::S_IFMT,
                Mode::empty(),
                original.rdev(),
            )?;
            fs_err::set_permissions(&copy, original.permissions())?;
        }
    }
    Ok(())
}

fn mount_proc(machine: &MachineDir, boot_id: &str) -> Result<()> {
    fresh("proc", &machine.inside("/proc"), "")?;
    let sysctls = machine.inside("/proc/sys");
    bind(&sysctls, &sysctls)?;
    bind(&sysctls.join("net"), &sysctls.join("net"))?;
    make_read_only(&sysctls)?;
    for (name, value) in MASKED_SYSCTLS.into_iter().chain([("kernel/random/boot_id", boot_id)]) {
        let stand_in: PathBuf = machine.inside("/run/sysctl").join(name);
        if sysctls.join(name).exists() {
            disk::write(&stand_in, format!("{value}\n"))?;
            bind(&stand_in, &sysctls.join(name))?;
        }
    }
    Ok(())
}

fn mount_sys(machine: &MachineDir, hierarchies: &[cgroups::Hierarchy]) -> Result<()> {
    fresh("sysfs", &machine.inside("/sys"), "")?;
    make_read_only(&machine.inside("/sys"))?;
    let top = machine.inside(cgroups::MOUNT_POINT);
    if hierarchies.iter().any(cgroups::Hierarchy::is_unified) {
        return fresh("cgroup2", &top, "");
    }
    fresh("tmpfs", &top, "mode=755")?;
    for hierarchy in hierarchies {
        let target = machine.inside(&hierarchy.path);
        match &hierarchy.controllers {
            None => fresh("cgroup2", &target, "")?,
            Some(options)
                if options.iter().all(|option| option.contains('=') || option == "xattr") =>
            {
                fresh("cgroup", &target, &format!("none,{}", options.join(",")))?;
            }
            Some(options) => fresh("cgroup", &target, &options.join(","))?,
        }
        // `cpu,cpuacct` is also looked for as `cpu`.
        let name = hierarchy.path.file_name().unwrap_or_default().to_string_lossy();
        for alias in name.split(',').filter(|alias| *alias != name) {
            disk::link(Path::new(&*name), &top.join(alias))?;
        }
    }
    Ok(())
}
