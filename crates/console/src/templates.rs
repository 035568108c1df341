//! A template's rollout, for the operator: how far it is, and pausing, resuming and undoing it.

use jiff::Timestamp;
use kube::{Api, ResourceExt, api::PostParams};
use serde_json::{Value, json};
use stockman_api::{ClusterTemplate, Condition, Digest, Kind, ObjectKey, ScopeKey};
use stockman_gateways::{
    Call, Cause, Result,
    audit::{self, Change},
};
use stockman_planner::Snapshot;

use crate::planning::PlannerQueue;

/// A tenant learns only the names of its own, and their Sites.
pub fn offered(call: &Call, snapshot: &Snapshot) -> Value {
    let own = snapshot.templates.iter().filter(|(name, _)| call.may_use_template(name));
    own.map(|(name, template)| json!({ "name": name, "site": template.spec.cluster["site"] }))
        .collect()
}

pub fn rollouts(call: &Call, snapshot: &Snapshot) -> Value {
    let rollout = |template: &ClusterTemplate| {
        let status = template.status.clone().unwrap_or_default();
        let waiting = status.conditions.get(Condition::READY).filter(|ready| !ready.holds());
        let standing = match waiting {
            None if status.conditions.is_empty() => "Pending",
            None => "Active",
            Some(ready) if ready.is_a_fault() => "Failed",
            Some(_) => "Updating",
        };
        json!({
            "name": template.name_any(), "standing": standing, "waiting": waiting.map(|ready| &ready.message),
            "revision": status.revision, "wave": status.wave, "waves": status.waves,
            "paused": template.spec.paused, "mayUndo": template.revision_to_undo_to().is_some(),
        })
    };
    snapshot.templates.values().filter(|_| call.caller.is_operator()).map(rollout).collect()
}

fn api(call: &Call) -> Api<ClusterTemplate> {
    Api::all(call.gateway.view.store.clone())
}

/// A tenant gets the same answer as for a template that does not exist.
async fn stored(call: &Call, name: &str) -> Result<ClusterTemplate> {
    let is_known =
        call.caller.is_operator() && call.gateway.view.unscoped().templates.contains_key(name);
    let found = if is_known { api(call).get_opt(name).await? } else { None };
    found.ok_or(Cause::NotFound.with("there is no such template"))
}

/// The manager writes the status all through a rollout, and each such write fails one that read before it.
async fn edit(
    call: &Call,
    name: &str,
    change: impl Fn(&ClusterTemplate) -> Result<ClusterTemplate>,
) -> Result<Value> {
    loop {
        let before = stored(call, name).await?;
        let after = change(&before)?;
        match api(call).replace(name, &PostParams::default(), &after).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            saved => {
                call.gateway.view.wrote(saved?.into());
                audit::note(Change::between(Some(&before), &after));
                return Ok(json!({}));
            }
        }
    }
}

pub async fn why(call: &Call, planner: &PlannerQueue, name: String) -> Result<Value> {
    stored(call, &name).await?;
    let key = ObjectKey { kind: Kind::ClusterTemplate, scope: ScopeKey::Global, name };
    planner
        .run(move |view| json!(stockman_planner::explain(&view.snapshot(), &key, Timestamp::now())))
        .await
}

pub async fn set_paused(call: &Call, name: &str, paused: bool) -> Result<Value> {
    edit(call, name, |before| {
        let mut after = before.clone();
        after.spec.paused = paused;
        Ok(after)
    })
    .await
}

/// Returns the template with its change undone, and what a confirmation of that has to name.
fn undone(before: &ClusterTemplate) -> Result<(ClusterTemplate, Digest)> {
    let earlier = before
        .revision_to_undo_to()
        .ok_or(Cause::WrongState.with("it has had no earlier revision"))?;
    let mut after = before.clone();
    (after.spec.cluster, after.spec.pools) = (earlier.cluster.clone(), earlier.pools.clone());
    Ok((after, Digest::of_json(&(before.uid(), &before.spec, &earlier.id))))
}

pub async fn plan_undo(call: &Call, planner: &PlannerQueue, name: &str) -> Result<Value> {
    let (after, basis) = undone(&stored(call, name).await?)?;
    planner.forecast(None, vec![after.into()], basis).await
}

pub async fn undo(call: &Call, name: &str) -> Result<Value> {
    let confirmed = call.json()?["basis"].clone();
    edit(call, name, |before| {
        let (after, basis) = undone(before)?;
        if confirmed != json!(basis) {
            return Err(Cause::Stale
                .with("it has changed since this plan was made; look at the plan again"));
        }
        Ok(after)
    })
    .await
}
