//! `plan`.

use anyhow::Result;
use serde_json::json;
use stockman_planner::{Action, Change};
use stockman_server::operator::PLAN;

use super::print_data;
use crate::{
    cli::Plan,
    home::Home,
    manifests::{Effect, Manifests},
    say,
};

/// 1 is a failure, and 2 a usage error.
const CHANGES_PENDING: i32 = 3;

pub async fn plan(home: &Home, args: Plan) -> Result<()> {
    let (manifests, session) =
        Manifests::checked(home, &args.files, args.namespace.name.as_deref()).await?;
    let (mut effects, _) = manifests.rehearse(&session.store).await?;
    let applied: Vec<_> = effects.iter().filter_map(|effect| effect.result.as_ref()).collect();
    let machines: Vec<Change> = session.operator().await?.post(PLAN, &applied).await?;
    effects.retain(|effect| effect.verb != Effect::UNCHANGED);
    let pending = !(effects.is_empty() && machines.is_empty());

    if let Some(format) = args.output {
        let object = |effect: &Effect| json!({ "object": effect.title, "namespace": effect.namespace, "change": effect.verb });
        let objects: Vec<_> = effects.iter().map(object).collect();
        print_data(
            &json!({ "changesPending": pending, "objects": objects, "machines": machines }),
            format,
        )?;
    } else if pending {
        effects.iter().try_for_each(|effect| say!("{} would be {}", effect.title, effect.verb))?;
        machines.iter().try_for_each(|change| say!("  {}", line(change)))?;
        let count = |action| machines.iter().filter(|change| change.action == action).count();
        let [create, update, replace, delete] =
            [Action::Create, Action::Update, Action::Replace, Action::Delete].map(count);
        say!(
            "Machines: {create} to create, {update} to change in place, {replace} to replace, {delete} to delete."
        )?;
    } else {
        say!("No changes.")?;
    }
    if pending {
        std::process::exit(CHANGES_PENDING);
    }
    Ok(())
}

pub fn line(change: &Change) -> String {
    let name = format!("{}/{}", change.namespace, change.machine.as_deref().unwrap_or("(new)"));
    let shape = format!("{} in zone {}", change.machine_type, change.zone);
    let what = match change.action {
        Action::Create => format!("+ create   {name}, {shape}"),
        Action::Update => format!("~ in place {name}"),
        Action::Replace => format!("± replace  {name} by {shape}"),
        Action::Delete => format!("- delete   {name}"),
    };
    let held = change.held.as_ref().map(|held| format!(" ({held})")).unwrap_or_default();
    format!("{what}: {} {}{held}", change.cause, change.fields.join(", "))
}
