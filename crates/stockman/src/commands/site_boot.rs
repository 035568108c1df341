//! `site check --boot`: one machine, from its creation to its agent's first call.
//!
//! It is the control plane of an ordinary Cluster, so the planner makes and removes it like any other.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use serde_json::json;
use stockman_api::{
    Cluster, Condition, DeletedCluster, DeletionMode, Digest, Machine, Object, ObjectKey, Site,
    agent::TOKEN_LIFETIME, keys,
};
use stockman_artifacts::Catalogue;
use stockman_planner::Explanation;
use stockman_server::operator::WHY;
use stockman_state::Finding;
use stockman_store::ignore_not_found;
use tokio::time::Instant;

use super::delete;
use crate::{
    cli::WaitLimit,
    progress::Progress,
    session::Session,
    terminal::printable,
    wait::{self, Goal},
};

/// Nothing resolves it, so the Cluster takes none of the Site's addresses, and needs no load balancer.
const ENDPOINT: &str = "site-check.invalid";
/// The time that the machine gets once its enrolment is overdue.
const GRACE: Duration = Duration::from_secs(2 * 60);
const POLL: Duration = Duration::from_secs(1);

pub async fn check(session: &Session, site: &str) -> Result<Finding> {
    let site = Api::<Site>::all(session.store.clone()).get(site).await?;
    ensure!(
        !site.capabilities().is_simulated,
        "its machines are simulated, and boot nothing; leave out --boot"
    );
    let name = format!("site-check-{}", Digest::of(uuid::Uuid::new_v4()).suffix());
    let machine_type = site.spec.machine_types.first().map(|first| &first.name);
    let cluster = json!({
        "apiVersion": "stockman.dev/v1alpha1", "kind": "Cluster",
        "metadata": { "name": name, "namespace": name, "annotations": { keys::DELETION: DeletionMode::Purge } },
        "spec": {
            "site": site.name_any(), "version": Catalogue::STORE_RELEASE,
            "controlPlane": { "replicas": 1, "dedicated": true, "endpoint": ENDPOINT, "machineType": machine_type },
        },
    });
    let namespace = serde_json::from_value(json!({ "metadata": { "name": name } }))?;
    Api::<Namespace>::all(session.store.clone()).create(&Default::default(), &namespace).await?;
    let clusters = Api::<Cluster>::namespaced(session.store.clone(), &name);
    clusters.create(&Default::default(), &serde_json::from_value(cluster)?).await?;
    let outcome = tokio::select! {
        outcome = await_enrolment(session, &name) => outcome,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("it was interrupted")),
    };
    remove(session, &name)
        .await
        .with_context(|| format!("cluster/{name} is still being removed"))?;
    let ok = outcome.is_ok();
    Ok(Finding {
        subject: "boot".to_owned(),
        ok,
        message: outcome.unwrap_or_else(|error| format!("{error:#}")),
    })
}

async fn await_enrolment(session: &Session, name: &str) -> Result<String> {
    let (started, mut display) = (Instant::now(), Progress::new());
    let mut deadline = started + TOKEN_LIFETIME;
    let machines = Api::<Machine>::namespaced(session.store.clone(), name);
    loop {
        let machine = machines.list(&Default::default()).await?.items.pop();
        if machine
            .as_ref()
            .and_then(Machine::resolved_spec)
            .is_some_and(|spec| spec.agent_key.is_some())
        {
            return Ok(format!(
                "a machine enrolled after {} s, and was removed",
                started.elapsed().as_secs()
            ));
        }
        let cluster = Api::<Cluster>::namespaced(session.store.clone(), name).get(name).await?;
        let conditions = machine.and_then(|machine| machine.status).map(|status| status.conditions);
        let conditions = conditions
            .or(cluster.status.clone().map(|status| status.conditions))
            .unwrap_or_default();
        if let Some(ready) = conditions.get(Condition::READY) {
            display.show("boot", &ready.message);
            if ready.needs_attention() {
                deadline = started;
            } else if ready.is_a_fault() {
                deadline = deadline.min(Instant::now() + GRACE);
            }
        }
        if Instant::now() >= deadline {
            let why: Explanation =
                session.operator().await?.get(WHY, &Object::from(cluster).key()).await?;
            let cause = why.chain.last().map_or("no machine enrolled", |link| &link.message);
            let console = why.console.iter().flat_map(|text| text.lines());
            let console: String =
                console.map(|line| format!("\n        {}", printable(line))).collect();
            bail!("{}{console}", printable(cause));
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn remove(session: &Session, name: &str) -> Result<()> {
    let Some(cluster) =
        Api::<Cluster>::namespaced(session.store.clone(), name).get_opt(name).await?
    else {
        return Ok(());
    };
    let key = [Object::from(cluster.clone()).key()];
    let limit = WaitLimit { timeout: SignedDuration::from_mins(10) };
    delete::request(session, &key).await?;
    wait::until(session, Goal::Gone, &key, limit).await?;
    let records = session.list::<DeletedCluster>().await?.into_iter();
    let records = records.filter(|record| record.folder() == cluster.backup_folder());
    let records: Vec<ObjectKey> = records.map(|record| Object::from(record).key()).collect();
    wait::until(session, Goal::Gone, &records, limit).await?;
    ignore_not_found(
        Api::<Namespace>::all(session.store.clone()).delete(name, &Default::default()).await,
    )?;
    Ok(())
}
