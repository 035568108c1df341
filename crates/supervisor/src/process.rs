//! Starts processes so that they can be found again, and holds them by pidfd.
//!
//! A pid file could be stale, or not yet written when its writer is killed. The process table is
//! neither.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};
use stockman_api::Digest;
use tokio::io::{Interest, unix::AsyncFd};

use crate::component::Component;

/// The variable in which a process carries the digest of its settings.
const SETTINGS_VARIABLE: &str = "STOCKMAN_SETTINGS";
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Refers to one process for good, even once its pid belongs to another.
pub struct Handle(AsyncFd<OwnedFd>);

impl Handle {
    /// `None` when there is no such process.
    pub fn open(pid: i32) -> io::Result<Option<Self>> {
        let fd = match Pid::from_raw(pid)
            .map(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()))
        {
            None | Some(Err(rustix::io::Errno::SRCH)) => return Ok(None),
            Some(fd) => fd?,
        };
        // SAFETY: the descriptor is owned, so it stays open for as long as epoll watches it.
        #[allow(unsafe_code)]
        let watched = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) };
        Ok(Some(Self(watched?)))
    }

    pub async fn ended(&self) -> io::Result<()> {
        self.0.readable().await?.retain_ready();
        // This fails for a process that was taken over, which its own parent reaps.
        rustix::process::waitid(WaitId::PidFd(self.0.as_fd()), WaitIdOptions::EXITED).ok();
        Ok(())
    }

    /// Asks the process to end, and kills it after `grace`.
    pub async fn stop(&self, grace: Duration) -> io::Result<()> {
        self.signal(Signal::TERM)?;
        if tokio::time::timeout(grace, self.ended()).await.is_err() {
            self.signal(Signal::KILL)?;
        }
        self.ended().await
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        match rustix::process::pidfd_send_signal(&self.0, signal) {
            Err(rustix::io::Errno::SRCH) => Ok(()),
            sent => Ok(sent?),
        }
    }
}

/// A process that this supervisor, or an earlier one, has started.
pub struct Running {
    pub handle: Handle,
    pub settings: String,
}

impl Running {
    pub fn find(program: &Path) -> io::Result<Option<Self>> {
        let own_namespace = std::fs::read_link("/proc/self/ns/pid")?;
        let own_user = rustix::process::geteuid().as_raw();
        // Each test can fail because the process has just ended, which also means "not this one".
        let settings = |process: &procfs::process::Process| {
            let ours = Path::new(process.cmdline().ok()?.first()?) == program
                && process.uid().ok()? == own_user
                && process.stat().ok()?.pgrp == process.pid
                // A pod could copy all of the above.
                && std::fs::read_link(format!("/proc/{}/ns/pid", process.pid)).ok()? == own_namespace;
            process
                .environ()
                .ok()
                .filter(|_| ours)?
                .remove(OsStr::new(SETTINGS_VARIABLE))?
                .into_string()
                .ok()
        };
        for process in procfs::process::all_processes().map_err(io::Error::other)?.flatten() {
            if let Some(settings) = settings(&process)
                && let Some(handle) = Handle::open(process.pid)?
                && process.is_alive()
            {
                return Ok(Some(Self { handle, settings }));
            }
        }
        Ok(None)
    }
}

pub fn spawn(
    program: &Path,
    component: &Component,
    settings: Digest,
    log: File,
) -> io::Result<Handle> {
    let folder = program.parent().unwrap_or(program);
    let mut command = Command::new(program);
    if let Some(group) = component.group {
        command.gid(group);
    }
    let child = command
        .args(&component.args)
        .env_clear()
        .envs(component.variables.clone())
        .env("PATH", format!("{}:{SYSTEM_PATH}", folder.display()))
        .env(SETTINGS_VARIABLE, settings.to_string())
        .current_dir("/")
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()?;
    Handle::open(child.id().cast_signed())?.ok_or_else(|| io::ErrorKind::NotFound.into())
}

/// Starts a program that no supervisor looks after. It ends when the child is dropped, and when the
/// calling thread ends, however that happens.
pub fn spawn_attached(
    programs: &Path,
    component: &Component,
    log: File,
) -> io::Result<tokio::process::Child> {
    let mut command = tokio::process::Command::new(programs.join(component.name));
    command.args(&component.args).env_clear().current_dir("/").kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    if let Some(group) = component.group {
        command.gid(group);
    }
    // SAFETY: The closure makes one system call, and neither allocates nor takes a lock.
    #[allow(unsafe_code)]
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    command.spawn()
}
