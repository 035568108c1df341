//! Starts the manager in the background.

use std::{
    process::{Child, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use stockman_artifacts::{Catalogue, Programs};
use stockman_disk as disk;
use stockman_providers::local::{Host, LEAST_FREE_BYTES, Local};
use stockman_state::NotReady;
use stockman_supervisor::logs;

use crate::{
    cli::NewHome,
    home::{Home, HomeSettings},
    progress::{self, Progress},
    session::manager_readiness,
    sudo,
};

const POLL: Duration = Duration::from_millis(40);
/// Long enough for a running manager to start its store again.
const RECOVERY: Duration = Duration::from_secs(60);

/// Needs root. A host that cannot run machines is refused before the home is made.
pub async fn launch(home: &Home, asked: &NewHome) -> Result<()> {
    let settings = match home.settings()? {
        Some(settings) => settings,
        None => HomeSettings::draft(asked, None, &[]).await?,
    };
    ensure!(
        disk::free_bytes(home.dir())? >= LEAST_FREE_BYTES,
        "the disk that holds {} is full; free at least {} MiB, or choose another --home",
        home.dir().display(),
        LEAST_FREE_BYTES >> 20
    );
    let programs = progress::fetch(home, &home.catalogue()?, Catalogue::STORE_RELEASE).await?;
    check_host(home, &settings, &programs).await?;
    start(home, &home.create(settings)?).await
}

/// Tries what machines need of the kernel, and leaves nothing behind.
pub async fn check_host(home: &Home, settings: &HomeSettings, programs: &Programs) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    programs.link(&home.cache, scratch.path())?;
    let programs = scratch.path().join("bin");
    Local::new(Host { binary: "/proc/self/exe".into(), programs, ..home.host(settings) })
        .check_host()
        .await?;
    Ok(scratch.close()?)
}

/// Returns once a manager is ready, whether this call started it or not.
pub async fn start(home: &Home, settings: &HomeSettings) -> Result<()> {
    let log = home.manager_log();
    let mut spawned: Option<Child> = None;
    let mut display = Progress::new();
    let mut offset = 0;
    let mut failing_since = None;
    loop {
        let running = home.manager().holder()?.is_some();
        let readiness =
            if running { manager_readiness(home, settings).await } else { Err(NotReady::Starting) };
        match readiness {
            Ok(()) => return Ok(()),
            Err(NotReady::Starting) => display.show("manager", "starting the store"),
            Err(cause) => {
                display.show("manager", &cause.to_string());
                let since = *failing_since.get_or_insert_with(Instant::now);
                ensure!(
                    since.elapsed() < RECOVERY,
                    "the manager is not ready: {cause}; see {}",
                    log.display()
                );
            }
        }
        // While any manager runs, there is only waiting to do: another `up` may have won a race.
        if !running && spawned.is_none() {
            let output = logs::open(&log)?;
            offset = output.metadata()?.len();
            let mut serve = sudo::stockman(home)?;
            serve.args(["serve", "--detached"]).current_dir("/").stdin(Stdio::null());
            spawned = Some(serve.stdout(output.try_clone()?).stderr(output).spawn()?);
        } else if !running
            && spawned.as_mut().is_some_and(|child| !matches!(child.try_wait(), Ok(None)))
        {
            let said = logs::read(&log, Some(offset), 0)?.text;
            match said.lines().rev().find_map(|line| line.strip_prefix("error: ")) {
                Some(cause) => bail!("{cause}"),
                None => bail!("the manager ended as it started; see {}", log.display()),
            }
        }
        tokio::time::sleep(POLL).await;
    }
}
