//! A test's folder. A test that is killed cannot remove its own, so the next one does.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::Path,
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

/// The space keeps quoting honest.
const PREFIX: &str = "stockman e2e.";
/// This is written once the folder is locked, so one that is only just being made is left alone.
const CLAIMED: &str = ".claimed";

pub struct Folder {
    dir: TempDir,
    /// The kernel releases this when the test's process ends, however it ends.
    _lock: File,
}

impl Folder {
    pub fn new_in(parent: &Path) -> Self {
        let dir = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent).unwrap();
        let lock = File::open(dir.path()).unwrap();
        lock.lock().unwrap();
        fs::write(dir.path().join(CLAIMED), "").unwrap();
        remove_abandoned(parent, lock.metadata().unwrap().uid());
        Self { dir, _lock: lock }
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

fn remove_abandoned(parent: &Path, user: u32) {
    for entry in fs::read_dir(parent).unwrap().flatten() {
        let path = entry.path();
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user)
            && path.join(CLAIMED).exists();
        if is_ours
            && let Ok(lock) = File::open(&path)
            && lock.try_lock().is_ok()
        {
            remove_cgroups(&path);
            fs::remove_dir_all(&path).ok();
        }
    }
}

/// Cgroups outlive a test's namespaces. They are named after the homes in its folder.
pub fn remove_cgroups(folder: &Path) {
    for home in fs::read_dir(folder).into_iter().flatten().flatten() {
        let settings = fs::read(home.path().join("home.json")).unwrap_or_default();
        let settings: Value = serde_json::from_slice(&settings).unwrap_or_default();
        let Some(id) = settings["id"].as_str() else { continue };
        let remove = "find /sys/fs/cgroup/{,*/}stockman-$0{,-servers} -depth -type d -delete";
        Command::new("bash").args(["-c", remove, id]).output().unwrap();
    }
}

#[test]
fn a_killed_tests_folder_is_removed_and_no_other() {
    let parent = tempfile::tempdir().unwrap();
    let running = Folder::new_in(parent.path());
    let Folder { dir, _lock: lock } = Folder::new_in(parent.path());
    let killed = dir.keep();
    lock.unlock().unwrap();
    let being_made = parent.path().join(format!("{PREFIX}new"));
    let strangers = parent.path().join("other");
    fs::create_dir(&being_made).unwrap();
    fs::create_dir(&strangers).unwrap();
    fs::write(strangers.join(CLAIMED), "").unwrap();

    let next = Folder::new_in(parent.path());

    assert!(!killed.exists());
    for kept in [running.path(), next.path(), &being_made, &strangers] {
        assert!(kept.exists(), "{} was removed", kept.display());
    }
}
