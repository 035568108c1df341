//! A machine's process 1. It enters the machine's root, keeps the agent running and reaps orphans.

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use nix::{sys::wait::wait, unistd::Pid};
use stockman_supervisor::logs;

use super::{
    Host,
    error::{HelperError, Result},
    helper, hosted,
    layout::MachineDir,
    root,
};

pub fn serve(host: &Host, machine: &MachineDir) -> Result<()> {
    let record = machine.record()?.ok_or(HelperError::MachineDeleted)?;
    let console = logs::open(&machine.console())?;
    let _alive = machine.presence().claim()?.ok_or(HelperError::MachineRunning)?;
    let _sign_of_life =
        root::enter(host, machine, &record).map_err(|error| HelperError::Files(error.into()))?;
    if record.hosting.is_some() {
        hosted::mount_disk().map_err(|error| HelperError::Files(error.into()))?;
    }
    helper::report_success();
    loop {
        let mut agent = Command::new(root::BINARY);
        agent
            .arg("agent")
            .stdin(Stdio::null())
            .stdout(console.try_clone()?)
            .stderr(console.try_clone()?);
        // Were this process to end, every pod would end with it, so a failure is only retried.
        if let Ok(agent) = agent.spawn() {
            let agent = Pid::from_raw(agent.id().cast_signed());
            while wait().is_ok_and(|ended| ended.pid() != Some(agent)) {}
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}
