//! Takes a volume's data out for a backup, and puts it back.
//!
//! A backup reads a copy on the same disk. So a volume's writers wait only for that copy, and never
//! for a repository that is slow or away.

use std::{
    fs::TryLockError,
    io,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use stockman_api::agent::{BOOTS, VOLUME_HOLDER, VOLUME_MOUNTS_DIR};
use stockman_disk as disk;
use tempfile::TempPath;

use super::{
    freeze::{self, FrozenCopy},
    helper::{self, Helper, Job},
    layout::{Host, MachineDir},
    survey::Survey,
    volumes::{
        DATA, IMAGE, LEAST_HEADROOM_BYTES, allocate, ensure_room, ensure_room_leaving, take_turn,
    },
};
use crate::VolumeCopy;

/// An agent holds a volume's lock for a few seconds at most, unless its machine has hung.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

/// While this is held, no agent mounts or unmounts the volume. `None` if it has been deleted.
fn lock(folder: &Path) -> io::Result<Option<fs_err::File>> {
    let Some(lock) = disk::optional(fs_err::File::open(folder))? else { return Ok(None) };
    let began = Instant::now();
    loop {
        match lock.file().try_lock() {
            Ok(()) => return Ok(Some(lock)),
            Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(50))
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other("a machine holds its lock"));
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

/// The running machine that has the volume mounted.
pub fn holder(host: &Host, namespace: &str, name: &str) -> io::Result<Option<MachineDir>> {
    let volumes = host.volumes(namespace);
    let record = volumes.folder(name)?.join(VOLUME_HOLDER);
    let Some((boot, node)) = disk::read_json::<(String, String)>(&record)? else { return Ok(None) };
    let boot = uuid::Uuid::try_parse(&boot).map_err(io::Error::other)?.to_string();
    let sign_of_life = disk::optional(fs_err::File::open(volumes.0.join(BOOTS).join(boot)))?;
    if sign_of_life.is_none_or(|file| file.file().try_lock_shared().is_ok()) {
        return Ok(None);
    }
    let instances = Survey::take(host)?.records.into_iter().map(|record| record.instance);
    let mut named = instances.filter(|found| found.owner.machine.namespace == namespace);
    let instance = named.find(|found| found.owner.machine.name == node);
    let instance = instance.ok_or_else(|| io::Error::other("an unknown machine has it mounted"))?;
    Ok(Some(host.machine(&instance)))
}

fn scratch_file(host: &Host) -> io::Result<tempfile::NamedTempFile> {
    disk::create_dir(&host.volume_scratch(), disk::PRIVATE)?;
    disk::draft(&host.volume_scratch())
}

pub fn copy(host: &Host, namespace: &str, name: &str) -> io::Result<Option<VolumeCopy>> {
    let folder = host.volumes(namespace).folder(name)?;
    let file = scratch_file(host)?.into_temp_path();
    let Some(locked) = lock(&folder)? else { return Ok(None) };
    let path = folder.join(IMAGE);
    let Some(image) = disk::optional(fs_err::File::open(&path))? else {
        drop(locked);
        ensure_room_leaving(&folder, 0, LEAST_HEADROOM_BYTES)?;
        // An order that is the same each time lets a later backup find the same chunks.
        tar(&["--create", "--sparse", "--sort=name"], &file, &folder)?;
        return Ok(Some(VolumeCopy { file, is_disk_image: false }));
    };
    let (mut used, mut end) = (0, 0);
    while let Some(data) = disk::next_data(image.file(), end)? {
        (used, end) = (used + data.end - data.start, data.end);
    }
    // The copy is soon removed, so it may use the room that is kept for others to grow into.
    ensure_room_leaving(&folder, used, LEAST_HEADROOM_BYTES)?;
    // A loop device holds this lock for as long as any mount of the image is left.
    if image.file().try_lock().is_ok() {
        freeze::copy_data(&path, &file)?;
    } else {
        let machine = holder(host, namespace, name)?;
        let process = machine.as_ref().map(|machine| machine.presence().holder()).transpose()?;
        let process = process.flatten().ok_or_else(|| io::Error::other("it is being unmounted"))?;
        let mount_point = format!("/proc/{process}/root{VOLUME_MOUNTS_DIR}/{name}").into();
        let volume = Some(FrozenCopy { mount_point, image: path, copy: file.to_path_buf() });
        helper::start_job(Job { helper: Helper::Copy, host: host.clone(), machine: None, volume })?
            .wait()?;
    }
    Ok(Some(VolumeCopy { file, is_disk_image: true }))
}

pub fn draft(host: &Host, bytes: u64) -> io::Result<TempPath> {
    let draft = scratch_file(host)?;
    let _turn = take_turn(&host.volume_scratch())?;
    ensure_room(draft.path(), bytes)?;
    allocate(draft.as_file(), bytes)?;
    Ok(draft.into_temp_path())
}

pub fn put(host: &Host, namespace: &str, name: &str, copy: VolumeCopy) -> io::Result<()> {
    let folder = host.volumes(namespace).folder(name)?;
    // After the exchange below, this holds the volume that was replaced, and removes it.
    let holding = tempfile::tempdir_in(host.volume_scratch())?;
    let new = holding.path().join(name);
    fs_err::create_dir(&new)?;
    if copy.is_disk_image {
        fs_err::rename(&copy.file, new.join(IMAGE))?;
        fs_err::File::open(new.join(IMAGE))?.sync_all()?;
        fs_err::File::open(&new)?.sync_all()?;
    } else {
        ensure_room(&new, fs_err::metadata(&copy.file)?.len())?;
        tar(&["--extract", "--same-permissions", "--xattrs-include=*"], &copy.file, &new)?;
        nix::unistd::syncfs(fs_err::File::open(&new)?.file())?;
    }
    match lock(&folder)? {
        None => fs_err::rename(&new, &folder)?,
        Some(_locked) => {
            if holder(host, namespace, name)?.is_some() {
                return Err(io::Error::other("a machine still has it mounted"));
            }
            renameat2(AT_FDCWD, &new, AT_FDCWD, &folder, RenameFlags::RENAME_EXCHANGE)?;
        }
    }
    fs_err::File::open(host.volumes(namespace).0)?.sync_all()
}

/// GNU tar keeps owners, hard links and attributes, and follows no link that a pod slips in meanwhile.
fn tar(arguments: &[&str], archive: &Path, folder: &Path) -> io::Result<()> {
    let mut tar = Command::new("tar");
    tar.args(arguments)
        .args(["--xattrs", "--numeric-owner", "--force-local", "--file"])
        .arg(archive);
    // Times of access would change with each backup.
    tar.args(arguments.contains(&"--create").then_some("--pax-option=delete=atime,delete=ctime"));
    tar.arg("--directory").arg(folder).arg(DATA).env_remove("TAR_OPTIONS").stdin(Stdio::null());
    let output = tar
        .output()
        .map_err(|error| io::Error::other(format!("the host cannot run tar: {error}")))?;
    // Status 1 says that a file changed or went as it was read.
    if matches!(output.status.code(), Some(0 | 1)) {
        return Ok(());
    }
    Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink},
    };

    use super::*;

    fn host() -> (tempfile::TempDir, Host) {
        let dir = tempfile::tempdir_in("/var/tmp").unwrap();
        let host = crate::testing::host(dir.path());
        fs::create_dir_all(host.volumes("shop").0).unwrap();
        (dir, host)
    }

    #[test]
    fn an_image_is_copied_without_its_holes_and_takes_the_place_of_a_later_one() {
        let (_dir, host) = host();
        let volumes = host.volumes("shop");
        volumes.create("a", 64 << 20).unwrap();
        let image = volumes.0.join("a").join(IMAGE);
        let write = |text: &str| {
            fs::File::options()
                .write(true)
                .open(&image)
                .unwrap()
                .write_all_at(text.as_bytes(), 40 << 20)
        };
        write("before").unwrap();
        let taken = copy(&host, "shop", "a").unwrap().unwrap();
        assert!(fs::metadata(&taken.file).unwrap().blocks() * 512 < 32 << 20);
        let content = fs::read(&image).unwrap();

        write("after").unwrap();
        put(&host, "shop", "a", taken).unwrap();
        assert!(fs::read(&image).unwrap() == content);
        assert_eq!(volumes.list().unwrap(), ["a"]);
        assert_eq!(fs::read_dir(host.volume_scratch()).unwrap().count(), 0);
        assert!(copy(&host, "shop", "gone").unwrap().is_none());
    }

    #[test]
    fn a_plain_folder_comes_back_with_its_modes_and_links() {
        let (_dir, host) = host();
        let data = |name: &str| host.volumes("shop").0.join(name).join(DATA);
        fs::create_dir_all(data("a")).unwrap();
        fs::write(data("a").join("rows"), "one").unwrap();
        fs::set_permissions(data("a"), PermissionsExt::from_mode(0o2777)).unwrap();
        symlink("/etc/hostname", data("a").join("outside")).unwrap();

        put(&host, "shop", "b", copy(&host, "shop", "a").unwrap().unwrap()).unwrap();
        assert_eq!(fs::read_to_string(data("b").join("rows")).unwrap(), "one");
        assert_eq!(fs::metadata(data("b")).unwrap().mode() & 0o7777, 0o2777);
        assert!(data("b").join("outside").is_symlink());
    }

    #[test]
    fn an_image_that_is_mounted_where_it_cannot_be_frozen_is_not_copied() {
        let (_dir, host) = host();
        host.volumes("shop").create("a", 8 << 20).unwrap();
        let loop_device = fs::File::open(host.volumes("shop").0.join("a").join(IMAGE)).unwrap();
        loop_device.lock().unwrap();
        assert_eq!(copy(&host, "shop", "a").err().unwrap().to_string(), "it is being unmounted");
    }
}
