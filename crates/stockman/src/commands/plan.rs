//! `plan`.

use anyhow::Result;
use serde_json::json;
use stockman_planner::{Action, AddonChange, Change, Fate};
use stockman_server::operator::{Forecast, PLAN, PlanRequest};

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
    let (mut effects, _) = manifests.dry_run(&session.store).await?;
    let results = effects.iter().filter_map(|effect| effect.result.as_ref());
    let applied = results.map(|(kind, object)| (*kind, json!(object))).collect();
    let asked = PlanRequest { applied, addons: manifests.renderings };
    let Forecast { machines, addons } = session.operator().await?.post(PLAN, &asked).await?;
    effects.retain(|effect| effect.verb != Effect::UNCHANGED);
    let pending = !(effects.is_empty() && machines.is_empty() && addons.is_empty());

    if let Some(format) = args.output {
        let object = |effect: &Effect| json!({ "object": effect.title, "namespace": effect.namespace, "change": effect.verb });
        let objects: Vec<_> = effects.iter().map(object).collect();
        print_data(
            &json!({ "changesPending": pending, "objects": objects, "machines": machines, "addonObjects": addons }),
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
        print_addon_objects(&addons)?;
    } else {
        say!("No changes.")?;
    }
    if pending {
        std::process::exit(CHANGES_PENDING);
    }
    Ok(())
}

fn print_addon_objects(changes: &[AddonChange]) -> Result<()> {
    let (mut delete, mut keep, mut hand_over) = (0, 0, 0);
    for AddonChange { namespace, addon, object, fate } in changes {
        let from = addon.as_ref().map(|name| format!(" of add-on {name}")).unwrap_or_default();
        let object = format!("{}{from} in {namespace}", object.replace(char::is_control, " "));
        let (count, line) = match fate {
            Fate::Delete => (&mut delete, format!("- delete   {object}")),
            Fate::Keep => (
                &mut keep,
                format!("= keep     {object}, unless spec.discardAddonObjects names it"),
            ),
            Fate::HandOver(to) => (&mut hand_over, format!("> hand on  {object}, to add-on {to}")),
        };
        *count += 1;
        say!("  {line}")?;
    }
    if !changes.is_empty() {
        say!("Add-ons' objects: {delete} to delete, {keep} to keep, {hand_over} to hand on.")?;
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
