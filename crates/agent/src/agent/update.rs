//! The agent replaces itself with the one that is pinned on its Machine. What it supervises runs on.
//!
//! A new agent is on trial until a manager has answered it. If it exits or hangs before that, the
//! machine starts its boot agent again, which goes back to the last one that worked. That one tells
//! the manager why.

use std::{
    convert::Infallible,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::unistd::alarm;
use serde::{Deserialize, Serialize};
use stockman_api::agent::{BOOT_AGENT, File};
use stockman_disk as disk;

use super::{Manager, install, state_file};

const HISTORY: &str = "agents.json";
/// An alarm outlasts `exec`, and ends a process that does not cancel it.
const TRIAL_SECONDS: u32 = 120;
/// An agent that crashes at its first real work has not passed.
const SHORTEST_TRIAL: Duration = Duration::from_secs(8);
const DOWNLOAD_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// The present one, the one to go back to, and one to spare.
const REMEMBERED: usize = 3;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct History {
    /// Those that have worked here, the latest last.
    proven: Vec<File>,
    on_trial: Option<File>,
    failed: Option<(File, String)>,
}

/// Why this process is not the agent that it should be.
#[derive(Clone)]
pub struct Mismatch {
    pub cause: String,
    /// It has been tried, and is not tried again.
    pub is_final: bool,
}

pub struct Updater {
    own: File,
    boot: Option<File>,
    history: History,
    started: Instant,
    postponed: Option<(Instant, Mismatch)>,
}

async fn measure(path: &'static str) -> Result<File> {
    Ok(tokio::task::spawn_blocking(move || disk::measure(Path::new(path))).await??)
}

impl Updater {
    /// `last_words` are those of the agent that ran before this process.
    pub async fn new(last_words: &str) -> Result<Self> {
        let own = measure("/proc/self/exe").await?;
        // It is only a record, so a damaged one must not keep the agent from starting.
        let mut history: History =
            disk::read_json(&state_file(HISTORY)).ok().flatten().unwrap_or_default();
        if let Some(tried) = history.on_trial.take_if(|tried| *tried != own) {
            let said = last_words.strip_prefix("error: ").unwrap_or(last_words);
            history.failed = Some((tried, format!("the agent exited: {said}")));
        }
        Ok(Self { own, boot: None, history, started: Instant::now(), postponed: None })
    }

    /// The agents that this machine may have to go back to.
    pub fn in_use(&self) -> impl Iterator<Item = File> {
        self.history.proven.iter().copied().chain([self.own])
    }

    pub fn own(&self) -> File {
        self.own
    }

    fn store(&self) -> Result<()> {
        Ok(disk::write_json(&state_file(HISTORY), &self.history)?)
    }

    /// Returns only if this is the wanted program, or that one cannot be run.
    pub async fn follow(
        &mut self,
        manager: &Manager,
        wanted: Option<File>,
    ) -> Result<(), Mismatch> {
        if let Err(error) = self.end_trial(manager, wanted) {
            tracing::warn!("cannot record that this agent works: {error:#}");
        }
        if wanted == Some(self.own) {
            return Ok(());
        }
        if let Some((_, mismatch)) =
            self.postponed.as_ref().filter(|(at, _)| at.elapsed() < DOWNLOAD_AGAIN_AFTER)
        {
            return Err(mismatch.clone());
        }
        let replaced = match wanted {
            None => self.become_boot_agent().await,
            Some(wanted) => self.become_agent(manager, wanted).await,
        };
        if let Some((_, cause)) = &self.history.failed {
            return Err(Mismatch { cause: cause.clone(), is_final: true });
        }
        replaced.map_err(|error| {
            let mismatch =
                Mismatch { cause: format!("cannot update the agent: {error:#}"), is_final: false };
            tracing::warn!("{}", mismatch.cause);
            self.postponed = Some((Instant::now(), mismatch.clone()));
            mismatch
        })
    }

    fn end_trial(&mut self, manager: &Manager, wanted: Option<File>) -> Result<()> {
        // Once it is no longer asked for, it may be tried again.
        let mut has_changed =
            self.history.failed.take_if(|(failed, _)| Some(*failed) != wanted).is_some();
        let has_passed = manager.has_answered() && self.started.elapsed() > SHORTEST_TRIAL;
        let is_recorded =
            self.history.proven.last() == Some(&self.own) && self.history.on_trial.is_none();
        if has_passed && !is_recorded {
            alarm::cancel();
            let History { proven, on_trial, .. } = &mut self.history;
            proven.retain(|agent| *agent != self.own);
            proven.push(self.own);
            proven.drain(..proven.len().saturating_sub(REMEMBERED));
            (*on_trial, has_changed) = (None, true);
        }
        if has_changed { self.store() } else { Ok(()) }
    }

    async fn become_boot_agent(&mut self) -> Result<()> {
        if self.boot.is_none() {
            self.boot = Some(measure(BOOT_AGENT).await?);
        }
        if self.boot == Some(self.own) {
            return Ok(());
        }
        let Err(error) = self.exec(BOOT_AGENT.into(), None);
        Err(error)
    }

    async fn become_agent(&mut self, manager: &Manager, wanted: File) -> Result<()> {
        let has_failed = self.history.failed.is_some();
        let last_good = self.history.proven.last().copied().unwrap_or(self.own);
        let next = if has_failed { last_good } else { wanted };
        if next == self.own {
            return Ok(());
        }
        let program = install::obtain(manager, next).await?;
        let trial = Some(next).filter(|next| !self.history.proven.contains(next));
        let Err(error) = self.exec(program, trial);
        if let Some(tried) = self.history.on_trial.take() {
            self.history.failed = Some((tried, format!("the agent cannot start: {error:#}")));
            self.store()?;
        }
        Err(error)
    }

    fn exec(&mut self, program: PathBuf, trial: Option<File>) -> Result<Infallible> {
        let before = std::mem::replace(&mut self.history.on_trial, trial);
        self.store().inspect_err(|_| self.history.on_trial = before)?;
        tracing::info!("updating the agent");
        match trial {
            Some(_) => alarm::set(TRIAL_SECONDS),
            None => alarm::cancel(),
        };
        let mut args = std::env::args_os();
        let error = Command::new(program).arg0(args.next().unwrap_or_default()).args(args).exec();
        alarm::cancel();
        Err(error.into())
    }
}
