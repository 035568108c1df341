//! A home: the folder that holds all of one manager's state.

mod network;
mod settings;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use stockman_api::Version;
use stockman_artifacts::{Cache, Catalogue, HeldPrograms, out_of_reach};
use stockman_disk as disk;
use stockman_providers::local::Host;
use stockman_store::MachinesHome;
use stockman_supervisor::Presence;

pub use settings::{HomeSettings, StoreSettings, ensure_free};

use crate::terminal::note;

const SETTINGS: &str = "home.json";
/// As the manager last started with them. Without its settings, nothing could find a home's machines.
const SPARE_SETTINGS: &str = "programs/home.json";
/// A user's own policy may name a folder in the home, which is then likely to be `backups`.
const BACKUPS: &str = "built-in-backups";
/// All that Stockman puts in a home, in the order of removal. Nothing else there is ever touched.
const ENTRIES: [&str; 11] = [
    "store",
    "scratch",
    "local",
    "sim",
    "images",
    BACKUPS,
    "programs",
    "logs",
    "manager-ca.crt",
    "manager.lock",
    SETTINGS,
];

#[derive(Clone)]
pub struct Home {
    dir: PathBuf,
    pub cache: Cache,
    pub held: HeldPrograms,
}

fn folder(given: Option<PathBuf>, variable: &str, default: &str) -> Result<PathBuf> {
    let base = || {
        let chosen =
            std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        chosen.or_else(|| Some(std::env::home_dir()?.join(default)))
    };
    let path = given
        .or_else(|| Some(base()?.join("stockman")))
        .context("HOME is not set; pass --home and --cache")?;
    // Processes are recognised by their paths, so one folder must always be spelled one way.
    let path = std::path::absolute(path)?;
    let existing = path.ancestors().find(|folder| folder.exists()).unwrap_or(&path);
    let resolved = fs_err::canonicalize(existing)?.join(path.strip_prefix(existing)?);
    ensure!(existing.is_dir(), "{} is not a folder; name one", existing.display());
    ensure!(
        resolved.to_str().is_some(),
        "{} is not UTF-8; name another folder",
        resolved.display()
    );
    Ok(resolved.components().collect())
}

impl Home {
    pub fn locate(home: Option<PathBuf>, cache: Option<PathBuf>) -> Result<Self> {
        let dir = folder(home, "XDG_DATA_HOME", ".local/share")?;
        let held = HeldPrograms::new(dir.join("programs"));
        let cache = Cache::new(folder(cache, "XDG_CACHE_HOME", ".cache")?).with_spare(&held);
        Ok(Self { dir, cache, held })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self, entry: &str) -> PathBuf {
        self.dir.join(entry)
    }

    pub fn manager(&self) -> Presence {
        Presence(self.path("manager.lock"))
    }

    pub fn manager_log(&self) -> PathBuf {
        self.path("logs/manager.log")
    }

    pub fn ca_file(&self) -> PathBuf {
        self.path("manager-ca.crt")
    }

    pub fn programs(&self) -> PathBuf {
        self.path("programs/bin")
    }

    pub fn catalogue_file(&self) -> PathBuf {
        self.path("catalogue.yaml")
    }

    /// The catalogue's releases that are at hand or can be downloaded now, the oldest first. The
    /// store's is always among them, since nothing works without it.
    pub async fn obtainable_releases(&self) -> Result<Vec<Version>> {
        let catalogue = self.catalogue()?;
        let lacking = out_of_reach(&self.cache, &catalogue).await;
        let mut releases = catalogue.releases();
        releases
            .retain(|release| !lacking.contains(release) || *release == Catalogue::STORE_RELEASE);
        Ok(releases)
    }

    pub async fn newest_release(&self) -> Result<Version> {
        Ok(self.obtainable_releases().await?.pop().unwrap_or(Catalogue::STORE_RELEASE))
    }

    pub fn catalogue(&self) -> Result<Catalogue> {
        Ok(Catalogue::load(&self.catalogue_file())?)
    }

    pub fn admin_kubeconfig(&self, settings: &HomeSettings) -> PathBuf {
        match &settings.store {
            StoreSettings::Embedded(_) => self.path("store/admin.conf"),
            StoreSettings::Kubeconfig(path) => path.clone(),
        }
    }

    /// The embedded store tells the manager from people's commands, for its audit log.
    pub fn managers_kubeconfig(&self, settings: &HomeSettings) -> PathBuf {
        match &settings.store {
            StoreSettings::Embedded(_) => self.path("store/manager.conf"),
            StoreSettings::Kubeconfig(path) => path.clone(),
        }
    }

    /// The home that holds this one's machines and their images: itself, or that of an earlier manager.
    pub fn machines_dir(&self, settings: &HomeSettings) -> PathBuf {
        settings.machines.clone().unwrap_or(self.dir.clone())
    }

    /// They lie with the machines, so that every manager of this host finds the same.
    pub fn backups_dir(&self, settings: &HomeSettings) -> PathBuf {
        self.machines_dir(settings).join(BACKUPS)
    }

    /// Takes on the store's machines if they are on this host, in another home.
    pub fn share_machines(
        &self,
        current: &HomeSettings,
        theirs: &MachinesHome,
    ) -> Result<HomeSettings> {
        let mut settings = current.clone();
        let found = HomeSettings::read(&theirs.dir.join(SETTINGS))?;
        if current.id != theirs.id && found.is_some_and(|found| found.id == theirs.id) {
            settings.id = theirs.id.clone();
            settings.network = theirs.network;
            settings.machines = Some(theirs.dir.clone());
            disk::write_json(&self.path(SETTINGS), &settings)?;
        }
        Ok(settings)
    }

    pub fn host(&self, settings: &HomeSettings) -> Host {
        Host {
            id: settings.id.clone(),
            dir: self.machines_dir(settings).join("local"),
            range: settings.network,
            binary: self.path("programs/stockman"),
            preloaded: self.held.files_dir(),
            programs: self.programs(),
        }
    }

    /// `None` for a home that has not been used yet.
    pub fn settings(&self) -> Result<Option<HomeSettings>> {
        let (path, spare) = (self.path(SETTINGS), self.path(SPARE_SETTINGS));
        let Some(bytes) = disk::optional(fs_err::read(&path))? else { return Ok(None) };
        // One that is whole and wrong has been edited, and is its user's to correct.
        let is_cut_short =
            serde_json::from_slice::<serde_json::Value>(&bytes).is_err_and(|error| error.is_eof());
        if is_cut_short && let Ok(Some(settings)) = HomeSettings::read(&spare) {
            disk::write_json(&path, &settings)?;
            note!(
                "warning: {} was cut short, so its spare copy has been put in its place",
                path.display()
            );
            return Ok(Some(settings));
        }
        HomeSettings::read(&path).map_err(|error| match spare.exists() {
            true => anyhow!("{error:#}; correct it, or copy {} over it", spare.display()),
            false => error,
        })
    }

    pub fn keep_spare_settings(&self, settings: &HomeSettings) -> Result<()> {
        Ok(disk::write_json(&self.path(SPARE_SETTINGS), settings)?)
    }

    /// For as long as the result is held, no other command makes this home or takes it down.
    pub fn lock(&self) -> Result<fs_err::File> {
        let folder = fs_err::File::open(&self.dir)?;
        if folder.try_lock().is_err() {
            note!("Waiting for another command to finish with {}.", self.dir.display());
            folder.lock()?;
        }
        Ok(folder)
    }

    /// The home's settings: `draft`, unless another process made the home first.
    pub fn create(&self, draft: HomeSettings) -> Result<HomeSettings> {
        self.create_with_store(draft, None)
    }

    /// `store` is moved in before the home counts as made.
    pub fn create_with_store(
        &self,
        draft: HomeSettings,
        store: Option<&Path>,
    ) -> Result<HomeSettings> {
        disk::create_dir(&self.dir, disk::PRIVATE)?;
        let _alone = self.lock()?;
        if let Some(settings) = self.settings()? {
            return Ok(settings);
        }
        for entry in ENTRIES {
            let path = self.path(entry);
            ensure!(
                !path.exists(),
                "{} is in the way, and is not Stockman's; choose another --home",
                path.display()
            );
        }
        store.map(|store| fs_err::rename(store, self.path("store"))).transpose()?;
        disk::write_json(&self.path(SETTINGS), &draft)?;
        Ok(draft)
    }

    pub fn remove(&self) -> Result<()> {
        Ok(ENTRIES.iter().try_for_each(|entry| disk::remove(&self.path(entry)))?)
    }
}
