//! Gets checksummed files onto the machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::Permissions,
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use stockman_api::{
    Digest,
    agent::{File, PRELOADED_DIR},
};
use stockman_disk as disk;

use crate::{
    error::{Error, Result},
    layout::Layout,
    protocol::ManagerClient,
};

/// The checksums of the present revision's programs, and of the one before.
const INSTALLED_FILE: &str = "installed.json";

/// By their paths under the install folder.
pub type Programs = BTreeMap<String, File>;

/// A file is named by its checksum, and a program is a link to such a file.
#[derive(Clone, Copy)]
pub struct Installer<'a> {
    pub layout: &'a Layout,
    pub manager: &'a ManagerClient,
}

impl Installer<'_> {
    fn downloads_dir(&self) -> PathBuf {
        self.layout.install_dir().join("downloaded")
    }

    fn downloaded(&self, file: File) -> PathBuf {
        self.downloads_dir().join(file.sha256.to_string())
    }

    fn preloaded(&self, file: File) -> PathBuf {
        self.layout.path(PRELOADED_DIR).join(file.sha256.to_string())
    }

    /// What the machine has installed. It is all that is known of a Machine that has no revision.
    pub fn installed(&self) -> io::Result<Programs> {
        disk::linked_programs(&self.layout.install_dir())
    }

    /// False once the folder that a program came from has been emptied.
    pub fn are_present(&self, programs: &Programs) -> bool {
        programs.keys().all(|path| self.layout.install_dir().join(path).exists())
    }

    /// All are at hand before any is put in place, so a download that fails changes nothing.
    pub async fn install(&self, programs: &Programs) -> Result<()> {
        let mut links = Vec::new();
        for (path, file) in programs {
            let failed = |error: Error| Error::Install { path: path.clone(), source: error.into() };
            let target = self.fetch(*file).await.map_err(failed)?;
            links.push((target, self.layout.install_dir().join(path)));
        }
        for (target, link) in links {
            disk::link(&target, &link)?;
        }
        Ok(())
    }

    /// Returns where the file is, after downloading it if need be.
    pub async fn fetch(&self, file: File) -> Result<PathBuf> {
        for path in [self.downloaded(file), self.preloaded(file)] {
            if path.metadata().is_ok_and(|found| found.len() == file.size) {
                return Ok(path);
            }
        }
        disk::create_dir(&self.downloads_dir(), disk::SHARED)?;
        let mut draft = disk::draft(&self.downloads_dir())?;
        self.manager.download(file, &mut draft).await?;
        if disk::measure(draft.path())? != file {
            return Err(Error::Checksum);
        }
        draft.as_file().set_permissions(Permissions::from_mode(0o555))?;
        disk::keep(draft, &self.downloaded(file))?;
        Ok(self.downloaded(file))
    }

    /// Removes a file that was needed only once. A preloaded one is not this machine's to remove.
    pub fn discard(&self, file: File) -> io::Result<()> {
        disk::remove(&self.downloaded(file))
    }

    /// Puts files on the machine's own disk, for a machine that is to outlive its manager's home.
    pub fn copy_preloaded(&self, files: impl Iterator<Item = File>) -> io::Result<()> {
        for file in files {
            if !self.downloaded(file).exists() && self.preloaded(file).exists() {
                disk::create_dir(&self.downloads_dir(), disk::SHARED)?;
                copy_atomically(&self.preloaded(file), &self.downloaded(file))?;
            }
        }
        Ok(())
    }

    /// Copies the CNI plugins that are missing from `folder`. A CNI's installer may write over what
    /// is there, so links would not do.
    pub fn copy_cni_plugins(&self, folder: &Path) -> io::Result<()> {
        fs_err::create_dir_all(folder)?;
        for plugin in fs_err::read_dir(self.layout.install_dir().join("cni"))? {
            let plugin = plugin?;
            let copy = folder.join(plugin.file_name());
            if !copy.exists() {
                copy_atomically(&plugin.path(), &copy)?;
            }
        }
        Ok(())
    }

    /// Removes the downloads of revisions before the last, which is kept to go back to.
    pub fn prune(&self, programs: &Programs, agents: impl Iterator<Item = File>) -> io::Result<()> {
        let record = self.layout.state_file(INSTALLED_FILE);
        let [previous, _]: [BTreeSet<Digest>; 2] = disk::read_json(&record)?.unwrap_or_default();
        let current: BTreeSet<Digest> = programs.values().map(|file| file.sha256).collect();
        if current == previous {
            return Ok(());
        }
        // Without a record, the revision to go back to could be any of the downloads.
        if !previous.is_empty() {
            let agents = agents.map(|agent| agent.sha256);
            self.remove_downloads_except(&agents.chain(&current | &previous).collect())?;
        }
        disk::write_json(&record, &[current, previous])
    }

    fn remove_downloads_except(&self, kept: &BTreeSet<Digest>) -> io::Result<()> {
        let Some(downloads) = disk::optional(fs_err::read_dir(self.downloads_dir()))? else {
            return Ok(());
        };
        for download in downloads.flatten() {
            let checksum = download.file_name().to_str().and_then(|name| name.parse().ok());
            if checksum.is_some_and(|checksum| !kept.contains(&checksum)) {
                disk::remove(&download.path())?;
            }
        }
        Ok(())
    }
}

fn copy_atomically(from: &Path, to: &Path) -> io::Result<()> {
    let draft = disk::draft(to.parent().unwrap_or(to))?;
    fs_err::copy(from, draft.path())?;
    disk::keep(draft, to)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{SimulatedMachine, SimulatedManager, file_of};

    fn programs(files: &[File]) -> Programs {
        files.iter().enumerate().map(|(index, file)| (format!("bin/{index}"), *file)).collect()
    }

    #[tokio::test]
    async fn nothing_is_installed_until_every_file_has_passed_its_checksum() {
        let machine = SimulatedMachine::new();
        let manager = SimulatedManager::start(&machine).await;
        let installer = Installer { layout: &machine.layout, manager: &manager.client };
        let wanted = programs(&[manager.offer("etcd"), file_of("kubelet")]);
        manager.state.lock().files.insert(file_of("kubelet").sha256, b"damaged".to_vec());
        let error = installer.install(&wanted).await.unwrap_err();
        assert!(error.to_string().starts_with("cannot install bin/1: the manager's copy fails"));
        assert!(!error.is_retryable() && !installer.are_present(&wanted));
        assert_eq!(installer.installed().unwrap(), Programs::new());

        manager.offer("kubelet");
        installer.install(&wanted).await.unwrap();
        assert_eq!(installer.installed().unwrap(), wanted);
        assert!(installer.are_present(&wanted));
        let mode = machine.layout.programs_dir().join("1").metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o555);
    }

    #[tokio::test]
    async fn a_preloaded_file_is_used_if_it_is_whole_and_can_be_made_the_machines_own() {
        let machine = SimulatedMachine::new();
        let manager = SimulatedManager::start(&machine).await;
        let installer = Installer { layout: &machine.layout, manager: &manager.client };
        let whole = file_of("whole");
        let cut = manager.offer("cut short");
        disk::write(&installer.preloaded(whole), "whole").unwrap();
        disk::write(&installer.preloaded(cut), "cut").unwrap();
        assert_eq!(installer.fetch(whole).await.unwrap(), installer.preloaded(whole));
        assert_eq!(installer.fetch(cut).await.unwrap(), installer.downloaded(cut));

        installer.copy_preloaded([whole, cut, file_of("absent")].into_iter()).unwrap();
        assert_eq!(installer.fetch(whole).await.unwrap(), installer.downloaded(whole));
        assert_eq!(fs_err::read_to_string(installer.downloaded(cut)).unwrap(), "cut short");
        installer.discard(whole).unwrap();
        assert_eq!(installer.fetch(whole).await.unwrap(), installer.preloaded(whole));
    }

    #[tokio::test]
    async fn the_last_two_revisions_and_the_agents_are_kept() {
        let machine = SimulatedMachine::new();
        let manager = SimulatedManager::start(&machine).await;
        let installer = Installer { layout: &machine.layout, manager: &manager.client };
        let files =
            ["agent", "unknown", "first", "second", "third"].map(|name| manager.offer(name));
        installer.fetch(files[0]).await.unwrap();
        installer.fetch(files[1]).await.unwrap();
        for (revision, expected) in [(2, "012"), (3, "023"), (3, "023"), (4, "034")] {
            installer.fetch(files[revision]).await.unwrap();
            installer.prune(&programs(&[files[revision]]), [files[0]].into_iter()).unwrap();
            let kept =
                (0..files.len()).filter(|index| installer.downloaded(files[*index]).exists());
            assert_eq!(kept.map(|index| index.to_string()).collect::<String>(), expected);
        }
    }
}
