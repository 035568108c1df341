//! The manager, and every object that is not Ready.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams},
};
use serde::Deserialize;
use stockman_api::{AccessRole, BackupPolicy, Cluster, Condition, Conditions, Kind, ObjectKey};
use stockman_store::{self as store, Raw, api_of};

use super::report::{Report, Verdict};
use crate::{
    errors::see_why,
    session::{Location, Session, manager_readiness},
    support,
};

const TIMEOUT: Duration = Duration::from_secs(30);
/// The kinds whose readiness is reported. Their conditions sum up those of their Machines.
const SUMMARISING: [Kind; 5] =
    [Kind::Site, Kind::Cluster, Kind::NodePool, Kind::BackupPolicy, Kind::ResourceClass];

#[derive(Default)]
pub struct Evidence {
    pub objects: Vec<(Kind, Vec<DynamicObject>)>,
    unreadable: Vec<(ObjectKey, serde_json::Error)>,
    pub metrics: String,
}

pub async fn check(location: &Location, report: &mut Report) -> Evidence {
    let mut evidence = Evidence::default();
    if let Location::Home(home) = location
        && home.settings().is_ok_and(|settings| settings.is_none())
    {
        report.add("manager", Verdict::Note, "this home is new; `stockman up` starts one");
        return evidence;
    }
    let mut found = Report::default();
    let gathered = tokio::time::timeout(TIMEOUT, gather(location, &mut evidence, &mut found)).await;
    report.check("manager", gathered.context("the store does not answer").flatten());
    report.checks.append(&mut found.checks);
    for (key, error) in &evidence.unreadable {
        let hint = see_why(key, key.scope.namespace());
        let advice = format!("it cannot be read: {error}; {hint}");
        report.add(&key.to_string(), Verdict::Fail, advice);
    }
    for (kind, all) in evidence.objects.iter().filter(|(kind, _)| SUMMARISING.contains(kind)) {
        let unready = all.iter().filter(|object| !is_ready(report, *kind, object)).count();
        if unready < all.len() {
            report.add(
                &kind.resource().plural,
                Verdict::Ok,
                format!("{} Ready", all.len() - unready),
            );
        }
        let is_off_disk = |policy: &DynamicObject| policy.data["status"]["offDisk"] == true;
        if *kind == Kind::BackupPolicy && !all.iter().any(is_off_disk) {
            report.add("backups", Verdict::Note, BackupPolicy::SAME_DISK);
        }
    }
    evidence
}

async fn gather(
    location: &Location,
    evidence: &mut Evidence,
    found: &mut Report,
) -> Result<String> {
    let session = Session::open(location).await?;
    for kind in Kind::ALL {
        let mut objects = Vec::new();
        let api = api_of::<Raw>(&session.store, *kind, None);
        for stored in api.list(&ListParams::default()).await? {
            match stored.read() {
                Ok(object) => objects.push(object),
                Err(error) => evidence.unreadable.push((stored.identify(*kind).0, error)),
            }
        }
        evidence.objects.push((*kind, objects));
    }
    if let Some((home, settings)) = session.home()
        && let Err(cause) = manager_readiness(home, settings).await
    {
        anyhow::bail!("it is not ready: {cause}; see {}", home.manager_log().display());
    }
    let operator = session.operator().await?;
    if let Some(cause) = &operator.about.waiting {
        anyhow::bail!("it is not ready: {cause}");
    }
    anyhow::ensure!(
        !store::is_paused(&session.store).await?,
        "{}; run `stockman restore store`",
        stockman_planner::Waiting::Unconfirmed
    );
    evidence.metrics = operator.text("/metrics").await.unwrap_or_default();
    if operator.about.role == AccessRole::Admin
        && let Err(error) = super::access::check(&session, found).await
    {
        found.check("access", Err(error));
    }
    let clusters = session.list::<Cluster>().await?;
    let catalogue = session.home().and_then(|(home, _)| home.catalogue().ok()).unwrap_or_default();
    for support in support::of(&catalogue, &clusters, support::today()) {
        let verdict = if support.has_ended { Verdict::Note } else { Verdict::Ok };
        found.add(&support.subject, verdict, support.message);
    }
    Ok(format!("ready at {}", operator.url))
}

/// Returns whether the object is Ready, and adds it to the report if it is not.
fn is_ready(report: &mut Report, kind: Kind, object: &DynamicObject) -> bool {
    let conditions =
        Conditions::deserialize(&object.data["status"]["conditions"]).unwrap_or_default();
    let ready = conditions.get(Condition::READY);
    if ready.is_some_and(Condition::holds) {
        return true;
    }
    let verdict =
        if ready.is_some_and(Condition::is_a_fault) { Verdict::Fail } else { Verdict::Note };

    let subject = format!("{kind}/{}", object.name_any());
    let message = ready.map_or("the manager has not looked at it yet", |ready| &ready.message);
    let hint = see_why(&subject, object.namespace().as_deref());
    report.add(&subject, verdict, format!("{message}; {hint}"));
    false
}
