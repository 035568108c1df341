//! `pause`, `resume` and `undo`.

use anyhow::{Context, Result, ensure};
use kube::Api;
use serde_json::{Value, json};
use stockman_api::{ClusterTemplate, Kind, NodePool, ObjectKey, diff::merge_patch};

use crate::{
    cli::{Act, Selection},
    session::{Location, Session},
    target,
    terminal::say,
    wait::{self, Goal},
};

#[derive(Clone, Copy)]
enum Edit {
    Pause,
    Resume,
    Undo,
}

pub async fn pause(location: &Location, selection: Selection) -> Result<()> {
    edit(&Session::open(location).await?, &selection, Edit::Pause).await.map(drop)
}

pub async fn resume(location: &Location, args: Act) -> Result<()> {
    edit_and_wait(location, args, Edit::Resume).await
}

pub async fn undo(location: &Location, args: Act) -> Result<()> {
    edit_and_wait(location, args, Edit::Undo).await
}

fn undo_pool(pool: &NodePool) -> Result<Value> {
    let status = pool.status.clone().unwrap_or_default();
    // A change that the manager has not accepted is not in the status yet.
    let accepted = status.revision.filter(|revision| *revision != pool.spec.revision());
    let before = accepted
            .or(status.previous_revision)
            .context("it has had no earlier machine type, image, root volume, subnet, zones, spot or node settings")?;
    let zones = Some(before.zones).filter(|zones| !zones.is_empty());
    // In a merge patch, a field that is left out would stay.
    let volume =
        before.root_volume.map(|volume| json!({ "type": volume.type_, "sizeGB": volume.size_gb }));
    let node = merge_patch(&json!(pool.spec.node.boot), &json!(before.node));
    Ok(
        json!({ "node": node, "machineType": before.machine_type, "subnet": before.subnet, "image": before.image, "zones": zones, "rootVolume": volume, "spot": before.spot.then_some(true) }),
    )
}

fn undo_template(template: &ClusterTemplate) -> Result<Value> {
    let before = template.revision_to_undo_to().context("it has had no earlier revision")?;
    let cluster = merge_patch(&template.spec.cluster, &before.cluster);
    Ok(json!({ "cluster": cluster, "pools": before.pools }))
}

async fn edit_and_wait(location: &Location, args: Act, asked: Edit) -> Result<()> {
    let session = Session::open(location).await?;
    let keys = edit(&session, &args.selection, asked).await?;
    if args.wait {
        wait::until(&session, Goal::Ready, &keys, args.wait_limit).await?;
    }
    Ok(())
}

async fn edit(session: &Session, selection: &Selection, asked: Edit) -> Result<Vec<ObjectKey>> {
    let keys = target::named(session, selection).await?;
    let mut patches = Vec::new();
    for key in &keys {
        ensure!(
            matches!(key.kind, Kind::NodePool | Kind::ClusterTemplate),
            "{key} is not a pool or a template; name one, as in nodepool/workers"
        );
        let store = session.store.clone();
        let spec = match (asked, key.scope.namespace()) {
            (Edit::Pause, _) => Ok(json!({ "paused": true })),
            (Edit::Resume, _) => Ok(json!({ "paused": null })),
            (Edit::Undo, Some(namespace)) => {
                undo_pool(&Api::namespaced(store, namespace).get(&key.name).await?)
            }
            (Edit::Undo, None) => undo_template(&Api::all(store).get(&key.name).await?),
        };
        patches.push(json!({ "spec": spec.with_context(|| key.to_string())? }));
    }
    let done = match asked {
        Edit::Pause => "paused",
        Edit::Resume => "resumed",
        Edit::Undo => "rolled back",
    };
    for (key, patch) in keys.iter().zip(patches) {
        target::merge(session, key, patch).await?;
        say!("{key} {done}")?;
    }
    Ok(keys)
}
