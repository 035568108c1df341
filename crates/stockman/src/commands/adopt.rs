//! `adopt`.

use anyhow::{Result, ensure};
use serde_json::json;
use stockman_api::{Machine, Object, ObjectKey, keys};
use stockman_server::operator::ADOPTION;
use stockman_state::Finding;

use super::site::print_findings;
use crate::{
    cli::Adopt,
    manifests::Manifests,
    session::{Location, Session},
    target,
    terminal::{confirm, say},
    wait::{self, Goal},
};

pub async fn adopt(location: &Location, args: Adopt) -> Result<()> {
    let selection = &args.selection;
    let namespace = args.selection.namespace.name.as_deref();
    let mut manifests = Manifests::read(&selection.files, selection.recursion)?;
    let session = Session::open(location).await?;
    manifests.prepare(&session, namespace).await?;
    let (exported, others) = manifests.disowned().machines_apart();
    let machines = if selection.files.is_empty() {
        stored(&session, &args).await?
    } else {
        exported.machines()
    };
    ensure!(!machines.is_empty(), "that names no Machine; name some, or a file that holds them");
    others.dry_run(&session.store).await?;

    let operator = session.operator().await?;
    let mut findings = Vec::new();
    for machine in &machines {
        findings.push(operator.post::<Finding>(ADOPTION, machine).await?);
    }
    print_findings(&findings)?;
    ensure!(findings.iter().all(|finding| finding.ok), "nothing was adopted");
    say!(
        "Stockman will tag these servers, and from then on reboot and delete them as their Machines ask."
    )?;
    say!("None is rebuilt or restarted now. Stop the controller that made them first.")?;
    if !args.confirm.yes {
        confirm()?;
    }

    exported.send(&session.store).await?;
    let named: Vec<ObjectKey> =
        machines.into_iter().map(|machine| Object::from(machine).key()).collect();
    for key in &named {
        target::merge(
            &session,
            key,
            json!({ "metadata": { "annotations": { keys::ADOPT: "true" } } }),
        )
        .await?;
    }
    wait::until(&session, Goal::Adopted, &named, args.wait_limit).await?;
    // Only now, or a MachineSet would make new machines for those that it lacks.
    others.send(&session.store).await
}

async fn stored(session: &Session, args: &Adopt) -> Result<Vec<Machine>> {
    let named = target::named(session, &args.selection).await?;
    let mut machines = session.list::<Machine>().await?;
    machines.retain(|machine| named.contains(&Object::from(machine.clone()).key()));
    Ok(machines)
}
