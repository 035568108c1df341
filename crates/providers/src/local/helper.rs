//! Work that changes a process's namespaces or has to outlive the manager, done by a fresh copy of the binary.
//!
//! A helper prints one line: `ok`, or why it failed. Those that stay then run on by themselves.

use std::{
    io::{self, BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use serde::{Deserialize, Serialize};

use super::{
    error::Result,
    freeze::FrozenCopy,
    layout::{Host, MachineDir},
};

const OK: &str = "ok";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Helper {
    Check,
    Router,
    Outbound,
    Boot,
    Init,
    Copy,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub helper: Helper,
    pub host: Host,
    pub machine: Option<std::path::PathBuf>,
    pub volume: Option<FrozenCopy>,
}

impl Helper {
    /// The binary's hidden command that calls [`Helper::main`].
    pub const COMMAND: &str = "local-helper";
}

/// The caller may have been killed meanwhile, which is no reason to stop.
pub fn report_success() {
    writeln!(io::stdout(), "{OK}").ok();
}

pub async fn run(host: &Host, helper: Helper, machine: Option<&MachineDir>) -> io::Result<()> {
    let host = host.clone();
    let machine = machine.cloned();
    let mut child =
        tokio::task::spawn_blocking(move || start(&host, helper, machine.as_ref())).await??;
    std::thread::spawn(move || child.wait());
    Ok(())
}

/// Returns once the helper has reported success.
pub fn start(
    host: &Host,
    helper: Helper,
    machine: Option<&MachineDir>,
) -> io::Result<std::process::Child> {
    let machine = machine.map(|machine| machine.0.clone());
    start_job(Job { helper, host: host.clone(), machine, volume: None })
}

pub fn start_job(job: Job) -> io::Result<std::process::Child> {
    let Job { helper, host, machine, .. } = &job;
    let mut command = Command::new(&host.binary);
    // The last two are for people who read `ps`.
    command.arg0("stockman").arg(Helper::COMMAND).arg(format!("{helper:?}").to_lowercase());
    command.arg(machine.as_ref().unwrap_or(&host.dir)).env_clear().current_dir("/");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    child.stdin.take().map_or(Ok(()), |input| serde_json::to_writer(input, &job))?;
    let mut line = String::new();
    child.stdout.take().map_or(Ok(0), |output| BufReader::new(output).read_line(&mut line))?;
    if line.trim_end() == OK {
        return Ok(child);
    }
    let status = child.wait()?;
    Err(io::Error::other(if line.is_empty() {
        format!("{helper:?} ended with {status}")
    } else {
        line.trim_end().to_owned()
    }))
}

/// Runs netlink calls without starting a thread, which would bar later changes of namespace.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
