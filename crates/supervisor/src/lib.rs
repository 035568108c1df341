//! Keeps programs running.
//!
//! They outlive their supervisor, and the next one takes them over, so neither a manager nor an
//! agent has to stop anything in order to restart.

pub mod logs;
mod presence;
mod process;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    ffi::OsStr,
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use stockman_api::Digest;
use tokio_util::task::AbortOnDropHandle;

pub use presence::Presence;
use process::Running;

/// A program that has run this long is taken to have recovered.
const STEADY: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A program that only misses what it depends on waits longer than this before it gives up.
const AT_ONCE: Duration = Duration::from_secs(5);
const EXITS_OF_A_CRASH_LOOP: u32 = 3;

#[derive(Clone, Default)]
pub struct Component {
    /// The program's file name, and that of its log.
    pub name: &'static str,
    pub args: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    /// The program restarts when the content of one of these changes.
    pub reads: Vec<PathBuf>,
}

#[derive(Clone)]
struct Folders {
    programs: PathBuf,
    logs: PathBuf,
}

/// By component: how it last ended, until it runs steadily again.
type Troubles = Arc<Mutex<BTreeMap<&'static str, Trouble>>>;

#[derive(Clone)]
struct Trouble {
    cause: String,
    /// How many times in a row it has ended at once.
    quick_exits: u32,
}

pub struct Supervisor {
    folders: Folders,
    watched: BTreeMap<&'static str, (Digest, AbortOnDropHandle<()>)>,
    troubles: Troubles,
}

impl Supervisor {
    /// Processes are recognised by their path, so `programs` must be this supervisor's alone.
    pub fn new(programs: PathBuf, logs: PathBuf) -> Self {
        Self {
            folders: Folders { programs, logs },
            watched: BTreeMap::new(),
            troubles: Arc::default(),
        }
    }

    /// Starts the component, takes it over, or restarts it if it runs with other settings.
    pub fn run(&mut self, component: Component) -> io::Result<()> {
        let program = fs_err::canonicalize(self.folders.programs.join(component.name))?;
        let inputs: io::Result<Vec<_>> = component.reads.iter().map(fs_err::read).collect();
        let inputs: Vec<Digest> = inputs?.iter().map(Digest::of).collect();
        let with = |program: &OsStr| {
            Digest::of_json(&(
                program.to_string_lossy(),
                &component.args,
                &component.variables,
                &inputs,
            ))
        };
        // A program's file is named by its checksum, so a copy in another folder needs no restart.
        let (settings, essence) =
            (with(program.as_os_str()), with(program.file_name().unwrap_or_default()));
        if self.watched.get(component.name).is_none_or(|(current, _)| *current != essence) {
            let (name, folders, troubles) =
                (component.name, self.folders.clone(), self.troubles.clone());
            self.watched.remove(name);
            troubles.lock().remove(name);
            let start =
                move || keep(folders.clone(), component.clone(), settings, troubles.clone());
            let keeper = stockman_tasks::supervise_essential("keeps a program running", start);
            self.watched.insert(name, (essence, AbortOnDropHandle::new(keeper)));
        }
        Ok(())
    }

    pub fn is_running(&self, name: &str) -> io::Result<bool> {
        Ok(Running::find(&self.folders.programs.join(name))?.is_some())
    }

    /// Also stops a process that an earlier supervisor left.
    pub async fn stop(&mut self, name: &str, grace: Duration) -> io::Result<()> {
        if let Some((_, keeper)) = self.watched.remove(name) {
            keeper.abort();
            keeper.await.ok();
        }
        self.troubles.lock().remove(name);
        match Running::find(&self.folders.programs.join(name))? {
            Some(running) => running.handle.stop(grace).await,
            None => Ok(()),
        }
    }

    /// What some component said as it died, if one is not running steadily.
    pub fn trouble(&self) -> Option<String> {
        let troubles = self.troubles.lock();
        let worst = troubles.values().min_by_key(|trouble| Reverse(trouble.quick_exits));
        worst.map(|trouble| trouble.cause.clone())
    }

    /// Some component keeps ending as soon as it starts.
    pub fn has_crash_loop(&self) -> bool {
        self.troubles.lock().values().any(|trouble| trouble.quick_exits >= EXITS_OF_A_CRASH_LOOP)
    }
}

async fn keep(folders: Folders, component: Component, settings: Digest, troubles: Troubles) {
    let (name, log) = (component.name, logs::path(&folders.logs, component.name));
    let (mut pause, mut quick_exits) = (Duration::ZERO, 0);
    loop {
        let started = Instant::now();
        let recovered = async {
            loop {
                tokio::time::sleep(STEADY).await;
                troubles.lock().remove(name);
                logs::rotate(&log);
            }
        };
        let ended = tokio::select! {
            ended = live(&folders, &component, settings) => ended,
            never = recovered => never,
        };
        let trouble = match ended {
            Ok(()) => format!("{name} exited: {}", logs::last_words(&log)),
            Err(error) => format!("{name} cannot start: {error}"),
        };
        tracing::warn!("{trouble}");
        quick_exits = if started.elapsed() < AT_ONCE { quick_exits + 1 } else { 0 };
        troubles.lock().insert(name, Trouble { cause: trouble, quick_exits });
        pause = if started.elapsed() > STEADY { Duration::ZERO } else { pause * 2 };
        pause = pause.clamp(Duration::from_millis(200), LONGEST_PAUSE);
        tokio::time::sleep(pause).await;
    }
}

/// Returns when the component's process has ended.
async fn live(folders: &Folders, component: &Component, settings: Digest) -> io::Result<()> {
    let program = folders.programs.join(component.name);
    if let Some(found) = Running::find(&program)? {
        if found.settings == settings.to_string() {
            return found.handle.ended().await;
        }
        found.handle.stop(STEADY).await?;
    }
    tracing::info!("starting {}", component.name);
    let log = logs::open(&logs::path(&folders.logs, component.name))?;
    process::spawn(&program, component, settings, log)?.ended().await
}
