//! Starts components, takes over those that run already, and restarts those that exit.

use std::{
    cmp::Reverse, collections::BTreeMap, convert::Infallible, io, path::PathBuf, sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use stockman_api::Digest;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    component::Component,
    logs,
    process::{self, Running},
    restarts::{QUICK_EXITS_OF_A_CRASH_LOOP, Restarts, STEADY},
};

/// How long a program with outdated settings gets to end, before it is killed.
const RESTART_GRACE: Duration = Duration::from_secs(10);

/// By component: how it last ended, until it runs steadily again.
type LastExits = Arc<Mutex<BTreeMap<&'static str, LastExit>>>;

struct LastExit {
    cause: String,
    quick_exits: u32,
}

struct Watched {
    settings: Digest,
    task: AbortOnDropHandle<()>,
}

/// Dropping it leaves its programs running.
pub struct Supervisor {
    programs: PathBuf,
    logs: PathBuf,
    watched: BTreeMap<&'static str, Watched>,
    last_exits: LastExits,
}

impl Supervisor {
    /// Processes are recognised by their path, so `programs` must be this supervisor's alone.
    pub fn new(programs: PathBuf, logs: PathBuf) -> Self {
        Self { programs, logs, watched: BTreeMap::new(), last_exits: Arc::default() }
    }

    /// Starts the component, takes it over, or restarts it if it runs with other settings.
    pub fn run(&mut self, component: Component) -> io::Result<()> {
        let name = component.name;
        let program = self.programs.join(name);
        let digests = component.digests(&fs_err::canonicalize(&program)?)?;
        let settings = digests.with_file_name;
        if self.watches(name, settings) {
            return Ok(());
        }
        self.watched.remove(name);
        self.last_exits.lock().remove(name);
        let watcher = Watcher {
            component,
            program,
            log: logs::path(&self.logs, name),
            settings: digests.with_path,
            last_exits: self.last_exits.clone(),
        };
        let start = move || watcher.clone().restart_for_ever();
        let task = stockman_tasks::supervise_essential("keeps a program running", start);
        self.watched.insert(name, Watched { settings, task: AbortOnDropHandle::new(task) });
        Ok(())
    }

    fn watches(&self, name: &str, settings: Digest) -> bool {
        self.watched.get(name).is_some_and(|watched| watched.settings == settings)
    }

    pub fn is_running(&self, name: &str) -> io::Result<bool> {
        Ok(Running::find(&self.programs.join(name))?.is_some())
    }

    /// Returns true if the program runs, and [`Self::run`] would restart it.
    pub fn is_outdated(&self, component: &Component) -> io::Result<bool> {
        let program = self.programs.join(component.name);
        let Some(running) = Running::find(&program)? else { return Ok(false) };
        let wanted = component.digests(&fs_err::canonicalize(&program)?)?;
        Ok(!self.watches(component.name, wanted.with_file_name)
            && running.settings != wanted.with_path.to_string())
    }

    /// Also stops a process that an earlier supervisor left.
    pub async fn stop(&mut self, name: &str, grace: Duration) -> io::Result<()> {
        if let Some(watched) = self.watched.remove(name) {
            watched.task.abort();
            watched.task.await.ok();
        }
        self.last_exits.lock().remove(name);
        match Running::find(&self.programs.join(name))? {
            Some(running) => running.handle.stop(grace).await,
            None => Ok(()),
        }
    }

    /// Why some component last ended, if one is not running steadily. Of several, it names the one
    /// that has crashed most often, since the others may only be missing that one.
    pub fn trouble(&self) -> Option<String> {
        let last_exits = self.last_exits.lock();
        let worst = last_exits.values().min_by_key(|exit| Reverse(exit.quick_exits));
        worst.map(|exit| exit.cause.clone())
    }

    /// Whether some component keeps ending as soon as it starts.
    pub fn has_crash_loop(&self) -> bool {
        self.last_exits.lock().values().any(|exit| exit.quick_exits >= QUICK_EXITS_OF_A_CRASH_LOOP)
    }
}

/// The task behind one component.
#[derive(Clone)]
struct Watcher {
    component: Component,
    program: PathBuf,
    log: PathBuf,
    settings: Digest,
    last_exits: LastExits,
}

impl Watcher {
    async fn restart_for_ever(self) {
        let name = self.component.name;
        let mut restarts = Restarts::new();
        loop {
            let started = Instant::now();
            let ended = tokio::select! {
                ended = self.run_until_exit() => ended,
                never = self.while_running() => match never {},
            };
            let cause = match ended {
                Ok(()) => format!("{name} exited: {}", logs::last_line(&self.log)),
                Err(error) => format!("{name} cannot start: {error}"),
            };
            tracing::warn!("{cause}");
            let pause = restarts.after_exit(started.elapsed());
            let exit = LastExit { cause, quick_exits: restarts.quick_exits };
            self.last_exits.lock().insert(name, exit);
            sleep(pause).await;
        }
    }

    async fn run_until_exit(&self) -> io::Result<()> {
        if let Some(running) = Running::find(&self.program)? {
            if running.settings == self.settings.to_string() {
                return running.handle.ended().await;
            }
            running.handle.stop(RESTART_GRACE).await?;
        }
        tracing::info!("starting {}", self.component.name);
        let log = logs::open(&self.log)?;
        process::spawn(&self.program, &self.component, self.settings, log)?.ended().await
    }

    async fn while_running(&self) -> Infallible {
        loop {
            sleep(STEADY).await;
            self.last_exits.lock().remove(self.component.name);
            logs::rotate(&self.log);
        }
    }
}

#[cfg(test)]
mod tests;
