//! Follows a restore to its end.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::SignedDuration;
use kube::Api;
use stockman_api::{BackupPolicy, Cluster, Condition, ObjectKey};
use tokio::time::{Instant, sleep};

use crate::{
    cli::WaitLimit,
    errors::explain,
    progress::Progress,
    session::Session,
    target,
    terminal::note,
    wait::{self, Goal},
};

const POLL: Duration = Duration::from_millis(100);
/// Workers that are well register again within this time. Any other trouble of theirs is not the restore's.
const POOLS_GRACE: SignedDuration = SignedDuration::from_secs(30);
/// A failure has to last this long, since the manager may be about to try again.
const SETTLING: Duration = Duration::from_secs(12);

/// The manager says that it knows a policy by writing its status.
pub async fn until_policy_is_known(session: &Session, name: &str) -> Result<()> {
    let (policies, began) = (Api::<BackupPolicy>::all(session.store.clone()), Instant::now());
    loop {
        let policy = policies.get(name).await?;
        if policy.status.and_then(|status| status.observed_generation) == policy.metadata.generation
        {
            return Ok(());
        }
        ensure!(
            began.elapsed() < Duration::from_secs(60),
            "the manager has not taken up backuppolicy/{name}"
        );
        sleep(POLL).await;
    }
}

/// Polls the Cluster until `is_done`, and returns it. Of its troubles, only a step that has failed
/// for good ends the wait, since a restore is what mends most of the others.
pub async fn until(
    session: &Session,
    key: &ObjectKey,
    wait_limit: WaitLimit,
    is_done: impl Fn(&Cluster) -> bool,
) -> Result<Cluster> {
    let clusters = Api::<Cluster>::namespaced(session.store.clone(), target::namespace_of(key)?);
    let (began, mut display, mut failing_since) = (Instant::now(), Progress::new(), None);
    loop {
        let cluster = session.patiently(|| clusters.get_opt(&key.name)).await?;
        let cluster = cluster.filter(|found| found.metadata.deletion_timestamp.is_none());
        let cluster = cluster.with_context(|| format!("{key} was deleted"))?;
        if is_done(&cluster) {
            return Ok(cluster);
        }
        let ready =
            cluster.status.as_ref().and_then(|status| status.conditions.get(Condition::READY));
        let waiting = ready.filter(|ready| !ready.holds());
        let message = waiting.map_or("waiting for the manager", |ready| &ready.message);
        display.show(&key.to_string(), message);
        if waiting.is_none_or(|ready| ready.reason != "StepFailed" || !ready.needs_attention()) {
            failing_since = None;
        } else if failing_since.get_or_insert(Instant::now()).elapsed() > SETTLING {
            bail!("{key}: {message}");
        }
        ensure!(
            began.elapsed() < wait_limit.timeout.unsigned_abs(),
            "{key} is still waiting after {:#}, and the manager keeps trying: {message}",
            wait_limit.timeout
        );
        session.ensure_manager_runs()?;
        sleep(POLL).await;
    }
}

/// The restore has succeeded by now, so whatever is still unwell is only worth a warning.
pub async fn until_settled(
    session: &Session,
    key: &ObjectKey,
    wait_limit: WaitLimit,
    has_new_workers: bool,
) -> Result<()> {
    let for_pools =
        if has_new_workers { wait_limit.timeout } else { wait_limit.timeout.min(POOLS_GRACE) };
    let settled = async {
        wait::until(session, Goal::Ready, std::slice::from_ref(key), wait_limit).await?;
        wait::for_cluster(session, key.clone(), WaitLimit { timeout: for_pools }).await
    };
    if let Err(error) = settled.await {
        note!("warning: {}", explain(&error));
    }
    Ok(())
}
