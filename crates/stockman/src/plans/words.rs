//! A plan in lines of text.

use std::collections::BTreeMap;

use stockman_planner::{
    Action, AddonChange, Change, CostChange, Fate, InfrastructureChange, TemplateChange,
    UpgradePreview, backups::Retention, prune::Title,
};
use stockman_server::plan::Forecast;
use stockman_store::documents::Verb;

use super::fields;
use crate::terminal::printable;

fn place(title: &Title) -> String {
    title.namespace.as_ref().map(|name| format!(" in {name}")).unwrap_or_default()
}

pub fn lines(forecast: &Forecast) -> Vec<String> {
    let mut lines = Vec::new();
    if forecast.has_changes() {
        add_changes(&mut lines, forecast);
    }
    for title in &forecast.left_behind {
        let (object, place) = (&title.object, place(title));
        lines.push(format!("{object}{place} is no longer in these files; --prune deletes it."));
    }
    for (title, file) in &forecast.applied_elsewhere {
        let (object, place) = (&title.object, place(title));
        lines.push(format!(
            "{object}{place} is not in these files. It came from {file}, so --prune leaves it."
        ));
    }
    for effect in forecast.objects.iter().filter(|effect| effect.change == Verb::Unknown) {
        let (object, place) = (&effect.title.object, place(&effect.title));
        lines.push(format!("  ? unknown  {object}{place}: this credential cannot read it"));
    }
    for (namespace, addon) in &forecast.unrendered_addons {
        lines.push(format!("  ? unknown  the objects of add-on {addon} in {namespace}: this credential cannot read its values"));
    }
    for (namespace, cause) in &forecast.unseen {
        lines.push(format!("  ? unknown  the machines of {namespace}: {cause}"));
    }
    if !forecast.has_changes() {
        lines.push(summary(forecast));
    }
    lines.iter().map(|line| printable(line)).collect()
}

/// It holds nothing that a user has written.
pub fn summary(forecast: &Forecast) -> String {
    let has_remarks = forecast.objects.iter().any(|effect| effect.change == Verb::Unknown)
        || !(forecast.left_behind.is_empty()
            && forecast.applied_elsewhere.is_empty()
            && forecast.unrendered_addons.is_empty()
            && forecast.unseen.is_empty());
    let count = |verb| forecast.objects.iter().filter(|effect| effect.change == verb).count();
    let [create, change, delete] = [Verb::Created, Verb::Configured, Verb::Deleted].map(count);
    match forecast.has_changes() {
        true => format!(
            "Objects: {create} to create, {change} to change, {delete} to delete. {}",
            totals(&forecast.machines)
        ),
        false if has_remarks => "Nothing else would change.".to_owned(),
        false => "No changes.".to_owned(),
    }
}

fn totals(machines: &[Change]) -> String {
    let count = |action| machines.iter().filter(|change| change.action == action).count();
    let [create, update, replace, delete] =
        [Action::Create, Action::Update, Action::Replace, Action::Delete].map(count);
    format!(
        "Machines: {create} to create, {update} to change in place, {replace} to replace, {delete} to delete."
    )
}

/// Each machine stands under the object that causes its change, if that is among those that change.
fn add_changes(lines: &mut Vec<String>, forecast: &Forecast) {
    let mut by_cause: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for change in &forecast.machines {
        by_cause
            .entry((Some(&change.namespace), &change.cause))
            .or_default()
            .push(format!("  {}", line(change)));
    }
    for effect in
        forecast.objects.iter().filter(|own| !matches!(own.change, Verb::Unchanged | Verb::Unknown))
    {
        let title = &effect.title;
        lines.push(format!("{} would be {}{}", title.object, effect.change, place(title)));
        lines.extend(effect.fields.iter().flat_map(fields::lines));
        lines.extend(
            by_cause.remove(&(title.namespace.as_ref(), &title.object)).unwrap_or_default(),
        );
    }
    if !lines.is_empty() && (!by_cause.is_empty() || !forecast.templates.is_empty()) {
        lines.push("Besides that:".to_owned());
    }
    add_waves(lines, &forecast.templates);
    lines.extend(by_cause.into_values().flatten());
    lines.push(totals(&forecast.machines));
    add_costs(lines, &forecast.costs);
    forecast.upgrades.iter().for_each(|upgrade| add_upgrade(lines, upgrade));
    add_infrastructure(lines, &forecast.infrastructure);
    add_addon_objects(lines, &forecast.addon_objects);
    for Retention { policy, keep, keep_for } in &forecast.backup_retention {
        let by_age = match keep_for.is_zero() {
            true => String::new(),
            false => format!(" One of each period stays for {keep_for:#}."),
        };
        lines.push(format!(
            "Backups: policy {policy} will delete all but the newest {keep} of the store and of each cluster.{by_age}"
        ));
    }
}

fn add_waves(lines: &mut Vec<String>, changes: &[TemplateChange]) {
    for wave in
        changes.chunk_by(|one, other| (&one.template, one.wave) == (&other.template, other.wave))
    {
        let names: Vec<&str> = wave.iter().map(|change| change.namespace.as_str()).collect();
        lines.push(format!(
            "  wave {} of {}: {}",
            wave[0].wave,
            wave[0].template,
            names.join(", ")
        ));
        for change in wave {
            for pool in &change.deleted_pools {
                lines.push(format!("  - delete   nodepool/{pool} in {}", change.namespace));
            }
        }
    }
}

fn add_costs(lines: &mut Vec<String>, changes: &[CostChange]) {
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
        lines.push(format!("Cost of {whose}: {before} → {after} ({:+}).", after - before));
    }
}

fn add_upgrade(lines: &mut Vec<String>, upgrade: &UpgradePreview) {
    let path: Vec<String> = upgrade.path.iter().map(ToString::to_string).collect();
    let verdict = match (upgrade.obstacles.is_empty(), upgrade.skipped, &upgrade.unchecked) {
        (false, true, _) => "it skips the checks, which find".to_owned(),
        (false, false, _) => "it would be held up".to_owned(),
        (true, _, Some(cause)) => format!("it cannot be checked now: {cause}"),
        (true, _, None) => {
            "its APIs, add-ons, budgets, etcd and room for a surge pass the checks".to_owned()
        }
    };
    lines.push(format!("Upgrade of {}, {}: {verdict}.", upgrade.namespace, path.join(" → ")));
    for obstacle in &upgrade.obstacles {
        lines.push(format!("  ! {}", obstacle.message));
    }
}

fn add_infrastructure(lines: &mut Vec<String>, changes: &[InfrastructureChange]) {
    for InfrastructureChange { namespace, site, action, what } in changes {
        let verb = match action {
            Action::Create => "+ create  ",
            Action::Update | Action::Replace => "~ in place",
            Action::Delete => "- delete  ",
        };
        lines.push(format!("  {verb} {what}, for {namespace} on Site {site}"));
    }
}

fn add_addon_objects(lines: &mut Vec<String>, changes: &[AddonChange]) {
    let mut delete = 0;
    let mut keep = 0;
    let mut hand_over = 0;
    for AddonChange { namespace, addon, object, fate } in changes {
        let from = addon.as_ref().map(|name| format!(" of add-on {name}")).unwrap_or_default();
        let object = format!("{object}{from} in {namespace}");
        let (count, line) = match fate {
            Fate::Delete => (&mut delete, format!("- delete   {object}")),
            Fate::Keep => (
                &mut keep,
                format!("= keep     {object}, unless spec.discardAddonObjects names it"),
            ),
            Fate::HandOver(to) => (&mut hand_over, format!("> hand on  {object}, to add-on {to}")),
        };
        *count += 1;
        lines.push(format!("  {line}"));
    }
    if !changes.is_empty() {
        lines.push(format!(
            "Add-ons' objects: {delete} to delete, {keep} to keep, {hand_over} to hand on."
        ));
    }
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
