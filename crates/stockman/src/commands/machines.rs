//! `reboot` and `replace`. Each marks Machines, and the manager does the work.

use anyhow::{Result, bail, ensure};
use kube::ResourceExt;
use serde_json::json;
use stockman_api::{Kind, Machine, Object, ObjectKey, Phase, keys};

use super::delete;
use crate::{
    cli::Act,
    session::{Location, Session},
    target,
    terminal::say,
    wait::{self, Goal},
};

/// The named Machines, and those of the named pools.
async fn chosen(session: &Session, args: &Act) -> Result<Vec<(ObjectKey, Machine)>> {
    let named = target::named(session, &args.selection).await?;
    if let Some(other) =
        named.iter().find(|key| ![Kind::Machine, Kind::NodePool].contains(&key.kind))
    {
        bail!("{other} is neither a machine nor a pool");
    }
    let mut chosen = Vec::new();
    for machine in session.list::<Machine>().await? {
        let key = Object::from(machine.clone()).key();
        let pool = machine.labels().get(keys::POOL_LABEL).map(|pool| ObjectKey {
            kind: Kind::NodePool,
            name: pool.clone(),
            ..key.clone()
        });
        if machine.metadata.deletion_timestamp.is_none()
            && named.iter().any(|name| *name == key || Some(name) == pool.as_ref())
        {
            chosen.push((key, machine));
        }
    }
    ensure!(!chosen.is_empty(), "that names no machine, or only ones that are leaving already");
    Ok(chosen)
}

async fn mark(session: &Session, key: &ObjectKey, annotation: &str) -> Result<()> {
    target::merge(
        session,
        key,
        json!({ "metadata": { "annotations": { annotation: "requested" } } }),
    )
    .await
}

pub async fn reboot(location: &Location, args: Act) -> Result<()> {
    let session = Session::open(location).await?;
    let chosen = chosen(&session, &args).await?;
    for (key, machine) in &chosen {
        let is_live = machine.resolved_spec().is_some() && machine.phase() != Some(Phase::Failed);
        ensure!(is_live, "{key} has no instance that Stockman runs; see `stockman why {key}`");
    }
    let keys: Vec<ObjectKey> = chosen.into_iter().map(|(key, _)| key).collect();
    for key in &keys {
        mark(&session, key, keys::REBOOT).await?;
        say!("{key} will be rebooted")?;
    }
    if args.wait {
        wait::until(&session, Goal::Ready, &keys, args.wait_limit).await?;
    }
    Ok(())
}

pub async fn replace(location: &Location, args: Act) -> Result<()> {
    let session = Session::open(location).await?;
    let chosen = chosen(&session, &args).await?;
    let mut owners = Vec::new();
    for (key, machine) in &chosen {
        if machine.etcd_membership().is_some() {
            let name = keys::CONTROL_PLANE_SET_NAME.to_owned();
            owners.push(ObjectKey { kind: Kind::ControlPlaneMachineSet, name, ..key.clone() });
            continue;
        }
        let set = machine.owner_references().iter().find(|owner| owner.kind == "MachineSet");
        owners.push(match (machine.labels().get(keys::POOL_LABEL), set) {
            (Some(pool), Some(_)) => {
                ObjectKey { kind: Kind::NodePool, name: pool.clone(), ..key.clone() }
            }
            (None, Some(set)) => {
                ObjectKey { kind: Kind::MachineSet, name: set.name.clone(), ..key.clone() }
            }
            (_, None) => bail!("nothing would replace {key}, since no MachineSet owns it"),
        });
    }
    let keys: Vec<ObjectKey> = chosen.into_iter().map(|(key, _)| key).collect();
    for (key, owner) in keys.iter().zip(&owners) {
        match owner.kind {
            Kind::NodePool => mark(&session, key, keys::REPLACE).await?,
            // A bare set has no budget, and a control plane keeps the Machine until the next is in.
            _ => delete::request(&session, std::slice::from_ref(key)).await?,
        }
        say!("{key} will be replaced")?;
    }
    if args.wait {
        owners.sort();
        owners.dedup();
        wait::until(&session, Goal::Replaced, &keys, args.wait_limit).await?;
        wait::until(&session, Goal::Ready, &owners, args.wait_limit).await?;
    }
    Ok(())
}
