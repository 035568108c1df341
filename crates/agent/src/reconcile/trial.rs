//! Tries a controller manager's settings before its machine counts as ready.
//!
//! Only the leader starts its controllers, so a new machine's own would show a bad setting only
//! once every old machine had gone.

use std::time::Duration;

use stockman_supervisor::{Component, logs, spawn_attached};
use tokio::time::{sleep, timeout};

use crate::{
    error::{Error, Result},
    layout::Layout,
};

const LOG: &str = "kube-controller-manager-trial";
/// Its caches are filled once all controllers have started, and it has no right to most of them.
const HAS_STARTED: &str = "failed to list";
/// If it still runs after this long, it has passed, whatever it logs.
const LONGEST: Duration = Duration::from_secs(45);
const LOOK_AGAIN: Duration = Duration::from_millis(500);

pub async fn run(layout: &Layout, component: &Component) -> Result<()> {
    let log = layout.log(LOG);
    stockman_disk::remove(&log)?;
    let mut child = spawn_attached(&layout.programs_dir(), component, logs::open(&log)?)?;
    let has_started = async {
        while !logs::read(&log, None, 100).is_ok_and(|end| end.text.contains(HAS_STARTED)) {
            sleep(LOOK_AGAIN).await;
        }
        // A controller may still check its settings as it begins to run.
        sleep(4 * LOOK_AGAIN).await;
    };
    tokio::select! {
        ended = child.wait() => {
            ended?;
            return Err(Error::FailsAsLeader(cause(&logs::read(&log, None, 100)?.text, logs::last_line(&log))));
        }
        _ = timeout(LONGEST, has_started) => {}
    }
    Ok(child.kill().await?)
}

/// Controllers that had started log on for a moment after the one that fails.
fn cause(log: &str, last_line: String) -> String {
    let is_fatal = |line: &&str| {
        line.starts_with('F')
            || line.contains("Error starting controller")
            || line.contains("Error initializing")
            || line.contains("Error building")
    };
    let line = log
        .lines()
        .rfind(is_fatal)
        .map(|line| line.split_once("] ").map_or(line, |(_, said)| said));
    line.map_or(last_line, str::to_owned)
}
