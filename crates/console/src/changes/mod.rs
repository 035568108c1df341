//! What a user can change from the console. Each change is planned first, and is made only if a
//! second plan, at the moment of the confirmation, comes out the same.

mod backups;
mod clusters;
mod machines;
mod pools;
mod step;
mod templates;

use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{DeletionMode, Digest};
use stockman_gateways::{Cause, Result, model::Write};
use stockman_planner::{Action, Changes};

use pools::PoolSettings;
use step::{Draft, Step};

use crate::{views::identity, visit::Visit};

const MOST_SHOWN: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    change: Change,
    /// Who was signed in when the dialog opened. Another tab may have signed in since.
    made_as: Option<String>,
    /// From the plan that the user saw.
    basis: Option<Digest>,
}

#[derive(Deserialize)]
#[serde(tag = "verb", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Change {
    Create {
        name: String,
        site: String,
        version: String,
        control_plane: u32,
        machine_type: String,
        replicas: u32,
    },
    CreateFromTemplate {
        name: String,
        site: String,
        template: String,
    },
    Upgrade {
        namespace: String,
        version: String,
    },
    Hibernate {
        namespace: String,
    },
    Wake {
        namespace: String,
    },
    Delete {
        namespace: String,
    },
    FinishDeletion {
        namespace: String,
        keep: DeletionMode,
    },
    AddPool {
        namespace: String,
        name: String,
        settings: PoolSettings,
    },
    EditPool {
        namespace: String,
        pool: String,
        settings: PoolSettings,
    },
    Resize {
        namespace: String,
        pool: String,
        replicas: u32,
    },
    DeletePool {
        namespace: String,
        pool: String,
    },
    Replace {
        namespace: String,
        machine: String,
    },
    Reboot {
        namespace: String,
        machine: String,
    },
    BackUp {
        namespace: String,
    },
    Restore {
        namespace: String,
        policy: String,
        backup: String,
        keep_volumes: bool,
    },
    Undelete {
        id: String,
    },
    Purge {
        id: String,
    },
    PauseTemplate {
        name: String,
        paused: bool,
    },
    UndoTemplate {
        name: String,
    },
}

async fn draft(visit: &Visit, change: Change) -> Result<Draft> {
    let call = &visit.call;
    match change {
        Change::Create { name, site, version, control_plane, machine_type, replicas } => {
            let mut cluster = clusters::new(call, name, site).await?;
            (cluster.spec.version, cluster.spec.control_plane.replicas) = (version, control_plane);
            clusters::create(call, cluster, machine_type, replicas).await
        }
        Change::CreateFromTemplate { name, site, template } => {
            let mut cluster = clusters::new(call, name, site).await?;
            cluster.spec.template = Some(template);
            Ok(Draft::on(&cluster, Step::SaveCluster(None, cluster.clone().into())))
        }
        Change::Upgrade { namespace, version } => {
            clusters::edit(call, &namespace, |cluster| cluster.spec.version = version).await
        }
        Change::Hibernate { namespace } => {
            clusters::edit(call, &namespace, |own| own.spec.hibernation.hibernated = true).await
        }
        Change::Wake { namespace } => clusters::wake(call, &namespace).await,
        Change::Delete { namespace } => clusters::delete(call, &namespace).await,
        Change::FinishDeletion { namespace, keep } => {
            clusters::finish_deletion(call, &namespace, keep).await
        }
        Change::AddPool { namespace, name, settings } => {
            pools::add(call, &namespace, &name, settings).await
        }
        Change::EditPool { namespace, pool, settings } => {
            pools::edit(call, &namespace, &pool, settings).await
        }
        Change::Resize { namespace, pool, replicas } => {
            pools::resize(call, &namespace, &pool, replicas).await
        }
        Change::DeletePool { namespace, pool } => pools::delete(call, &namespace, &pool).await,
        Change::Replace { namespace, machine } => {
            machines::replace(call, &namespace, &machine).await
        }
        Change::Reboot { namespace, machine } => machines::reboot(call, &namespace, &machine).await,
        Change::BackUp { namespace } => backups::back_up(visit, &namespace),
        Change::Restore { namespace, policy, backup, keep_volumes } => {
            backups::restore(visit, &namespace, &policy, &backup, keep_volumes).await
        }
        Change::Undelete { id } => backups::undelete(visit, &id).await,
        Change::Purge { id } => backups::purge(call, &id),
        Change::PauseTemplate { name, paused } => templates::set_paused(call, &name, paused).await,
        Change::UndoTemplate { name } => templates::undo(call, &name).await,
    }
}

fn request(visit: &Visit) -> Result<Request> {
    let parsed = Request::deserialize(visit.call.json()?);
    let request = parsed.map_err(|error| Cause::Malformed.with(error.to_string()))?;
    let present = identity(&visit.call);
    match &request.made_as {
        Some(earlier) if *earlier != present => Err(Cause::Forbidden.with(format!(
            "this was begun as {earlier}, and this browser has since signed in as {present}, so nothing was changed"
        ))),
        _ => Ok(request),
    }
}

/// Returns what the user is shown, and what a confirmation of that has to name.
async fn preview(visit: &Visit, draft: &Draft) -> Result<(Value, Digest)> {
    // So that a cluster is not made when its pool would be refused.
    for step in &draft.steps {
        step.carry_out(visit, Write::Never).await?;
    }
    let applied = draft.steps.iter().filter_map(Step::for_forecast).collect();
    let (templates, changes) = visit.shared.planner.forecast(draft.namespace(), applied).await?;
    let Changes { machines, infrastructure, costs, unseen } = changes;
    // Otherwise it could delete machines that no plan has listed.
    if let Some((_, cause)) = unseen.first().filter(|_| draft.cluster.is_some()) {
        return Err(Cause::WrongState.with(cause));
    }
    let objects: Vec<Value> = draft.steps.iter().filter_map(Step::in_words).collect();
    let basis = Digest::of_json(&(
        identity(&visit.call),
        (&objects, &draft.notes, &templates, &infrastructure),
        Vec::from_iter(draft.steps.iter().map(Step::rests_on)),
        Vec::from_iter(machines.iter().map(|change| change.substance())),
    ));
    let counts = [Action::Create, Action::Update, Action::Replace, Action::Delete]
        .map(|action| (action, machines.iter().filter(|own| own.action == action).count()));
    let shown = json!({
        "basis": basis, "cluster": draft.cluster, "objects": objects, "notes": draft.notes,
        "counts": counts, "changes": machines[..machines.len().min(MOST_SHOWN)],
        "infrastructure": infrastructure, "templates": templates, "costs": costs, "unseen": unseen,
    });
    Ok((shown, basis))
}

pub async fn plan(visit: &Visit) -> Result<Value> {
    let draft = draft(visit, request(visit)?.change).await?;
    Ok(preview(visit, &draft).await?.0)
}

/// If the plan has changed, the reply holds the new one, and nothing is done.
pub async fn apply(visit: &Visit) -> Result<Value> {
    let Request { change, basis, .. } = request(visit)?;
    let turn = visit.call.gateway.lock_writes(visit.call.caller.account()).await?;
    // A backup may take minutes, and no quota rests on it.
    let _turn = (!matches!(change, Change::BackUp { .. })).then_some(turn);
    let draft = draft(visit, change).await?;
    let (shown, present) = preview(visit, &draft).await?;
    if basis != Some(present) {
        return Ok(json!({ "done": false, "plan": shown }));
    }
    for step in &draft.steps {
        step.carry_out(visit, Write::IfChanged).await?;
    }
    Ok(json!({ "done": true, "namespace": draft.namespace() }))
}
