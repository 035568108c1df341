//! Replacing and rebooting a machine. Each asks the planner, which keeps to the budgets.

use kube::ResourceExt;
use stockman_api::{Cluster, Machine, Phase, keys};
use stockman_gateways::{Call, Cause, Result};

use super::{
    clusters,
    step::{Draft, Step},
};
use crate::visibility::may_restart;

async fn chosen(call: &Call, namespace: &str, name: &str) -> Result<(Cluster, Machine)> {
    let cluster = clusters::stored(call, namespace).await?;
    let machine =
        call.gateway.view.scope(namespace).and_then(|scope| scope.machines.get(name).cloned());
    let machine = machine.ok_or(Cause::NotFound.with("there is no such machine"))?;
    if !may_restart(call, &machine) {
        return Err(
            Cause::Forbidden.with("only the operator may do that to a machine outside a pool")
        );
    }
    if machine.metadata.deletion_timestamp.is_some() {
        return Err(Cause::WrongState.with("it is leaving already"));
    }
    if cluster.is_hibernating() {
        return Err(Cause::WrongState.with("its cluster is hibernated; wake that first"));
    }
    Ok((cluster, machine))
}

fn marking(cluster: &Cluster, machine: Machine, annotation: &str) -> Step {
    Step::amend(Some(cluster), machine, annotation == keys::REPLACE, |own| {
        own.annotations_mut().insert(annotation.to_owned(), "requested".to_owned());
    })
}

pub async fn reboot(call: &Call, namespace: &str, name: &str) -> Result<Draft> {
    let (cluster, machine) = chosen(call, namespace, name).await?;
    if machine.resolved_spec().is_none() || machine.phase() == Some(Phase::Failed) {
        return Err(Cause::WrongState.with("it has no instance that Stockman runs"));
    }
    let note = match machine.etcd_membership() {
        Some(_) => format!(
            "Machine {name} reboots once etcd can spare it. If it is the only one, the API server is away meanwhile."
        ),
        None => format!("Machine {name} is drained, and then reboots."),
    };
    Ok(Draft::on(&cluster, marking(&cluster, machine, keys::REBOOT)).noting(note))
}

pub async fn replace(call: &Call, namespace: &str, name: &str) -> Result<Draft> {
    let (cluster, machine) = chosen(call, namespace, name).await?;
    let has_set = machine.owner_references().iter().any(|owner| owner.kind == "MachineSet");
    let step = if has_set && machine.pool_name().is_some() {
        marking(&cluster, machine, keys::REPLACE)
    } else if has_set || machine.etcd_membership().is_some() {
        // A bare set has no budget, and a control plane keeps the Machine until the next is in.
        Step::DeleteMachine(cluster.clone().into(), machine.into())
    } else {
        return Err(Cause::WrongState.with("nothing would replace it, since no MachineSet owns it"));
    };
    Ok(Draft::on(&cluster, step))
}
