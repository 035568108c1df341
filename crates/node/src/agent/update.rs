//! The agent replaces itself with its manager's program. What it supervises runs on.

use std::{
    convert::Infallible,
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use stockman_api::agent::{File, INSTALL_DIR};

use super::{Manager, install};

const RETRY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Updater {
    own: Option<File>,
    failed: Option<(File, Instant)>,
}

impl Updater {
    /// Returns only if this is the wanted program, or that one cannot be run.
    pub async fn follow(&mut self, manager: &Manager, wanted: Option<File>) {
        let resting = |wanted: &File| {
            self.failed.is_some_and(|(file, at)| file == *wanted && at.elapsed() < RETRY)
        };
        let Some(wanted) = wanted.filter(|wanted| !resting(wanted)) else { return };
        if self.own.is_none() {
            let measured =
                tokio::task::spawn_blocking(|| stockman_disk::measure(Path::new("/proc/self/exe")));
            self.own = measured.await.ok().and_then(Result::ok);
        }
        if self.own.is_some_and(|own| own != wanted) {
            let Err(error) = replace_with(manager, wanted).await;
            tracing::warn!("cannot update the agent, so this one carries on: {error:#}");
            self.failed = Some((wanted, Instant::now()));
        }
    }
}

async fn replace_with(manager: &Manager, wanted: File) -> Result<Infallible> {
    let program = install::obtain(manager, wanted).await?;
    ensure!(
        Command::new(&program).arg("--version").output()?.status.success(),
        "it does not run here"
    );
    let old = std::env::current_exe()?;
    if old.starts_with(Path::new(INSTALL_DIR).join(install::DOWNLOADED)) {
        stockman_disk::remove(&old)?;
    }
    tracing::info!("updating the agent");
    let mut args = std::env::args_os();
    Err(Command::new(program).arg0(args.next().unwrap_or_default()).args(args).exec().into())
}
