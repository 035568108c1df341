//! Pausing, resuming and undoing a template's rollout, which only the operator may.

use kube::Api;
use stockman_api::ClusterTemplate;
use stockman_gateways::{Call, Cause, Result};

use super::step::{Draft, Step};

/// A tenant gets the same answer as for a template that does not exist.
async fn stored(call: &Call, name: &str) -> Result<ClusterTemplate> {
    let view = &call.gateway.view;
    let is_known = call.caller.is_operator() && view.unscoped().templates.contains_key(name);
    let found = if is_known { Api::all(view.store.clone()).get_opt(name).await? } else { None };
    found.ok_or(Cause::NotFound.with("there is no such template"))
}

fn of_fleet(step: Step) -> Draft {
    Draft { cluster: None, steps: vec![step], notes: Vec::new() }
}

pub async fn set_paused(call: &Call, name: &str, paused: bool) -> Result<Draft> {
    // Resuming lets the change go on to the clusters that have not had it.
    Ok(of_fleet(Step::amend(None, stored(call, name).await?, !paused, |own| {
        own.spec.paused = paused
    })))
}

pub async fn undo(call: &Call, name: &str) -> Result<Draft> {
    let template = stored(call, name).await?;
    let earlier = template.revision_to_undo_to().cloned();
    let earlier = earlier.ok_or(Cause::WrongState.with("it has had no earlier revision"))?;
    let undo = |own: &mut ClusterTemplate| {
        (own.spec.cluster, own.spec.pools) = (earlier.cluster, earlier.pools)
    };
    Ok(of_fleet(Step::amend(None, template, true, undo)))
}
