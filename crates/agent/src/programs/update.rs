//! The agent replaces itself with the one that is pinned on its Machine. What it supervises runs on.
//!
//! A new agent is on trial until a manager has answered it. If it exits or hangs before that, the
//! machine starts its boot agent again, which goes back to the last one that worked. That one tells
//! the manager why.

use std::{
    convert::Infallible,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use nix::unistd::alarm;
use serde::{Deserialize, Serialize};
use stockman_api::agent::{BOOT_AGENT, File};
use stockman_disk as disk;
use tokio::time::Instant;

use super::install::Installer;
use crate::{error::Result, layout::Layout};

const HISTORY_FILE: &str = "agents.json";
/// An alarm outlasts `exec`, and ends a process that does not cancel it.
const TRIAL_SECONDS: u32 = 120;
/// An agent that crashes at its first real work has not passed.
const SHORTEST_TRIAL: Duration = Duration::from_secs(8);
const DOWNLOAD_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// The present one, the one to go back to, and one to spare.
const REMEMBERED_AGENTS: usize = 3;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct History {
    /// Those that have worked here, the latest last.
    proven: Vec<File>,
    on_trial: Option<File>,
    /// The agent that failed its trial, and why.
    failed: Option<(File, String)>,
}

/// Why this process is not the agent that it should be.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    pub cause: String,
    /// The wanted agent has been tried, and is not tried again.
    pub is_final: bool,
}

/// Replaces this process with a program, on trial or not. It returns only if that fails.
type Exec = Box<dyn Fn(&Path, bool) -> io::Error + Send + Sync>;

pub struct Updater {
    running: File,
    boot_agent_path: PathBuf,
    boot_agent: Option<File>,
    history_path: PathBuf,
    history: History,
    started: Instant,
    /// The last attempt that failed for a passing reason.
    postponed: Option<(Instant, Mismatch)>,
    exec: Exec,
}

fn exec(program: &Path, is_on_trial: bool) -> io::Error {
    if is_on_trial {
        alarm::set(TRIAL_SECONDS);
    } else {
        alarm::cancel();
    }
    let mut args = std::env::args_os();
    let error = Command::new(program).arg0(args.next().unwrap_or_default()).args(args).exec();
    alarm::cancel();
    error
}

async fn measure(path: PathBuf) -> io::Result<File> {
    tokio::task::spawn_blocking(move || disk::measure(&path)).await?
}

impl Updater {
    /// `previous_exit` is the last line that the agent before this process logged.
    pub async fn new(layout: &Layout, previous_exit: &str) -> Result<Self> {
        let running = measure(layout.path("/proc/self/exe")).await?;
        let history_path = layout.state_file(HISTORY_FILE);
        // It is only a record, so a damaged one must not keep the agent from starting.
        let mut history: History =
            disk::read_json(&history_path).ok().flatten().unwrap_or_default();
        if let Some(tried) = history.on_trial.take_if(|tried| *tried != running) {
            let cause = previous_exit.strip_prefix("error: ").unwrap_or(previous_exit);
            history.failed = Some((tried, format!("the agent exited: {cause}")));
        }
        Ok(Self {
            running,
            boot_agent_path: layout.path(BOOT_AGENT),
            boot_agent: None,
            history_path,
            history,
            started: Instant::now(),
            postponed: None,
            exec: Box::new(exec),
        })
    }

    /// This agent, and those that the machine may have to go back to.
    pub fn agents_to_keep(&self) -> impl Iterator<Item = File> {
        self.history.proven.iter().copied().chain([self.running])
    }

    pub fn running(&self) -> File {
        self.running
    }

    /// Becomes the `wanted` agent, or with `None` the one that the machine boots. So it returns only
    /// if this process is that agent already, or with the reason why that one cannot be run.
    pub async fn update(
        &mut self,
        installer: Installer<'_>,
        wanted: Option<File>,
    ) -> Option<Mismatch> {
        if let Err(error) = self.record_trial(installer.manager.has_answered(), wanted) {
            tracing::warn!("cannot record that this agent works: {error}");
        }
        if wanted == Some(self.running) {
            return None;
        }
        if let Some((attempted, mismatch)) = &self.postponed
            && attempted.elapsed() < DOWNLOAD_AGAIN_AFTER
        {
            return Some(mismatch.clone());
        }
        let replaced = match wanted {
            None => self.become_boot_agent().await,
            Some(wanted) => self.become_agent(installer, wanted).await,
        };
        if let Some((_, cause)) = &self.history.failed {
            return Some(Mismatch { cause: cause.clone(), is_final: true });
        }
        let cause = format!("cannot update the agent: {}", replaced.err()?);
        tracing::warn!("{cause}");
        let mismatch = Mismatch { cause, is_final: false };
        self.postponed = Some((Instant::now(), mismatch.clone()));
        Some(mismatch)
    }

    fn record_trial(&mut self, manager_has_answered: bool, wanted: Option<File>) -> io::Result<()> {
        let history = &mut self.history;
        // Once a failed agent is no longer asked for, it may be tried again.
        let mut has_changed =
            history.failed.take_if(|(failed, _)| Some(*failed) != wanted).is_some();
        let has_passed = manager_has_answered && self.started.elapsed() > SHORTEST_TRIAL;
        let is_recorded =
            history.proven.last() == Some(&self.running) && history.on_trial.is_none();
        if has_passed && !is_recorded {
            alarm::cancel();
            history.proven.retain(|agent| *agent != self.running);
            history.proven.push(self.running);
            history.proven.drain(..history.proven.len().saturating_sub(REMEMBERED_AGENTS));
            history.on_trial = None;
            has_changed = true;
        }
        if has_changed { self.store_history() } else { Ok(()) }
    }

    fn store_history(&self) -> io::Result<()> {
        disk::write_json(&self.history_path, &self.history)
    }

    async fn become_boot_agent(&mut self) -> Result<()> {
        let program = self.boot_agent_path.clone();
        if self.boot_agent.is_none() {
            self.boot_agent = Some(measure(program.clone()).await?);
        }
        if self.boot_agent == Some(self.running) {
            return Ok(());
        }
        let Err(error) = self.replace_process(&program, None);
        Err(error.into())
    }

    /// Goes back to the last agent that worked, if the wanted one has failed.
    async fn become_agent(&mut self, installer: Installer<'_>, wanted: File) -> Result<()> {
        let last_proven = self.history.proven.last().copied().unwrap_or(self.running);
        let next = if self.history.failed.is_some() { last_proven } else { wanted };
        if next == self.running {
            return Ok(());
        }
        let program = installer.fetch(next).await?;
        let on_trial = (!self.history.proven.contains(&next)).then_some(next);
        let Err(error) = self.replace_process(&program, on_trial);
        if let Some(tried) = self.history.on_trial.take() {
            self.history.failed = Some((tried, format!("the agent cannot start: {error}")));
            self.store_history()?;
        }
        Err(error.into())
    }

    /// The trial is on disk first, so that the boot agent learns of it if the new agent dies.
    fn replace_process(
        &mut self,
        program: &Path,
        on_trial: Option<File>,
    ) -> io::Result<Infallible> {
        let before = std::mem::replace(&mut self.history.on_trial, on_trial);
        self.store_history().inspect_err(|_| self.history.on_trial = before)?;
        tracing::info!("updating the agent");
        Err((self.exec)(program, on_trial.is_some()))
    }
}

#[cfg(test)]
mod tests;
