//! The helper's own side: it reads its job, and does it.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use super::{
    boot, checks,
    error::{HelperError, Result},
    helper::{Helper, Job, report_success},
    init,
    layout::MachineDir,
    outbound, router,
};

impl Helper {
    /// Must be called while the process has only one thread.
    pub fn main() -> ExitCode {
        match serve() {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                writeln!(io::stdout(), "{error}").ok();
                ExitCode::FAILURE
            }
        }
    }
}

fn serve() -> Result<()> {
    let Job { helper, host, machine, volume } = serde_json::from_reader(io::stdin())?;
    nix::unistd::setsid().ok();
    // Whatever the manager was started with, a machine's files are as a fresh system's.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    let machine = machine.map(MachineDir).ok_or(HelperError::NoMachine);
    match helper {
        Helper::Check => checks::check(&host)?,
        Helper::Router => router::serve(&host)?,
        Helper::Outbound => outbound::serve(&host)?,
        Helper::Boot => boot::boot(&host, &machine?)?,
        Helper::Init => init::serve(&host, &machine?)?,
        Helper::Copy => volume.ok_or(HelperError::NoVolume)?.run()?,
    }
    report_success();
    Ok(())
}
