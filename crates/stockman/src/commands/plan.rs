//! `plan`.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Result;
use serde_json::json;
use stockman_planner::{
    Action, AddonChange, Change, CostChange, Fate, InfrastructureChange, TemplateChange,
    UpgradePreview, backups::Retention,
};
use stockman_server::{
    operator::PLAN,
    plan::{Forecast, PlanRequest},
};

use crate::{
    cli::Plan,
    home::Home,
    manifests::{Effect, Manifests, Verb},
    terminal::{print_data, printable, say},
};

/// 1 is a failure, and 2 a usage error.
const CHANGES_PENDING: u8 = 3;

pub async fn plan(home: &Home, args: Plan) -> Result<ExitCode> {
    let (manifests, session) =
        Manifests::checked(home, &args.files, args.namespace.name.as_deref()).await?;
    let (mut effects, _) = manifests.dry_run(&session.store).await?;
    let results = effects.iter().filter_map(|effect| effect.result.as_ref());
    let applied = results.map(|(kind, object)| (*kind, json!(object))).collect();
    let asked = PlanRequest { applied, addons: manifests.renderings };
    let Forecast {
        machines,
        infrastructure,
        addons,
        retention,
        templates,
        upgrades,
        costs,
        unseen,
    } = session.operator().await?.post(PLAN, &asked).await?;
    effects.retain(|effect| effect.verb != Verb::Unchanged);
    let pending = !(effects.is_empty()
        && machines.is_empty()
        && infrastructure.is_empty()
        && addons.is_empty()
        && templates.is_empty()
        && upgrades.is_empty());

    if let Some(format) = args.output {
        let object = |effect: &Effect| json!({ "object": effect.title, "namespace": effect.namespace, "change": effect.verb.to_string() });
        let objects: Vec<_> = effects.iter().map(object).collect();
        print_data(
            &json!({ "changesPending": pending, "objects": objects, "machines": machines, "infrastructure": infrastructure, "addonObjects": addons, "backupRetention": retention, "templates": templates, "upgrades": upgrades, "costs": costs, "unseen": unseen }),
            format,
        )?;
    } else if pending {
        effects.iter().try_for_each(|effect| say!("{} would be {}", effect.title, effect.verb))?;
        print_waves(&templates, &unseen)?;
        machines.iter().try_for_each(|change| say!("  {}", line(change)))?;
        let count = |action| machines.iter().filter(|change| change.action == action).count();
        let [create, update, replace, delete] =
            [Action::Create, Action::Update, Action::Replace, Action::Delete].map(count);
        say!(
            "Machines: {create} to create, {update} to change in place, {replace} to replace, {delete} to delete."
        )?;
        print_costs(&costs)?;
        upgrades.iter().try_for_each(print_upgrade)?;
        print_infrastructure(&infrastructure)?;
        print_addon_objects(&addons)?;
        for Retention { policy, keep, keep_for } in &retention {
            let by_age = match keep_for.is_zero() {
                true => String::new(),
                false => format!(" One of each period stays for {keep_for:#}."),
            };
            say!(
                "Backups: policy {policy} will delete all but the newest {keep} of the store and of each cluster.{by_age}"
            )?;
        }
    } else {
        say!("No changes.")?;
    }
    Ok(if pending { ExitCode::from(CHANGES_PENDING) } else { ExitCode::SUCCESS })
}

fn print_waves(changes: &[TemplateChange], unseen: &[(String, String)]) -> Result<()> {
    for wave in
        changes.chunk_by(|one, other| (&one.template, one.wave) == (&other.template, other.wave))
    {
        let names: Vec<&str> = wave.iter().map(|change| change.namespace.as_str()).collect();
        say!("  wave {} of {}: {}", wave[0].wave, wave[0].template, names.join(", "))?;
        for change in wave {
            for pool in &change.deleted_pools {
                say!("  - delete   nodepool/{pool} in {}", change.namespace)?;
            }
        }
    }
    for (namespace, cause) in unseen {
        say!("  ? unknown  the machines of {namespace}: {}", printable(cause))?;
    }
    Ok(())
}

fn print_costs(changes: &[CostChange]) -> Result<()> {
    let mut sums: BTreeMap<String, [i64; 2]> = BTreeMap::new();
    for CostChange { namespace, tenant, before, after } in changes {
        let of_tenant = tenant.as_ref().map(|name| format!("tenant {name}'s changed clusters"));
        let of_all = (changes.len() > 1).then(|| "these together".to_owned());
        for whose in [Some(format!("cluster {namespace}")), of_tenant, of_all].into_iter().flatten()
        {
            let [old, new] = sums.entry(whose).or_default();
            (*old, *new) = (*old + i64::from(*before), *new + i64::from(*after));
        }
    }
    for (whose, [before, after]) in sums {
        say!("Cost of {whose}: {before} → {after} ({:+}).", after - before)?;
    }
    Ok(())
}

fn print_upgrade(upgrade: &UpgradePreview) -> Result<()> {
    let path: Vec<String> = upgrade.path.iter().map(ToString::to_string).collect();
    let verdict = match (upgrade.obstacles.is_empty(), upgrade.skipped, &upgrade.unchecked) {
        (false, true, _) => "it skips the checks, which find".to_owned(),
        (false, false, _) => "it would be held up".to_owned(),
        (true, _, Some(cause)) => format!("it cannot be checked now: {}", printable(cause)),
        (true, _, None) => {
            "its APIs, add-ons, budgets, etcd and room for a surge pass the checks".to_owned()
        }
    };
    say!("Upgrade of {}, {}: {verdict}.", upgrade.namespace, path.join(" → "))?;
    for obstacle in &upgrade.obstacles {
        say!("  ! {}", printable(&obstacle.message))?;
    }
    Ok(())
}

fn print_infrastructure(changes: &[InfrastructureChange]) -> Result<()> {
    for InfrastructureChange { namespace, site, action, what } in changes {
        let verb = match action {
            Action::Create => "+ create  ",
            Action::Update | Action::Replace => "~ in place",
            Action::Delete => "- delete  ",
        };
        say!("  {verb} {what}, for {namespace} on Site {site}")?;
    }
    Ok(())
}

fn print_addon_objects(changes: &[AddonChange]) -> Result<()> {
    let mut delete = 0;
    let mut keep = 0;
    let mut hand_over = 0;
    for AddonChange { namespace, addon, object, fate } in changes {
        let from = addon.as_ref().map(|name| format!(" of add-on {name}")).unwrap_or_default();
        let object = format!("{}{from} in {namespace}", printable(object));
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
    let placement = format!("{} in zone {}", change.machine_type, change.zone);
    let what = match change.action {
        Action::Create => format!("+ create   {name}, {placement}"),
        Action::Update => format!("~ in place {name}"),
        Action::Replace => format!("± replace  {name} by {placement}"),
        Action::Delete => format!("- delete   {name}"),
    };
    let held = change.held.as_ref().map(|held| format!(" ({held})")).unwrap_or_default();
    format!("{what}: {} {}{held}", change.cause, change.fields.join(", "))
}
