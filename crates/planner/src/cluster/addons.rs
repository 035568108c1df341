//! Add-ons, each by itself: one that fails holds up only those that are to come after it.

use jiff::SignedDuration;
use stockman_api::{Addon, AddonStatus, Cluster, ClusterStatus, Digest, text, validation};

use super::{addon_digest::digest, addon_handover::Handover};
use crate::{AddonFinding, AddonReport, Outcome, Subject, Task, Waiting, pass::Pass};

/// How long drift can last, and how long a failure rests.
const AT_REST: SignedDuration = SignedDuration::from_secs(20);
const WHILE_STARTING: SignedDuration = SignedDuration::from_secs(2);

pub fn plan<'a>(pass: &mut Pass<'a>, cluster: &'a Cluster, status: &mut ClusterStatus) -> Outcome {
    let wanted = &cluster.spec.addons;
    let stored = status.addons.clone();
    if wanted.is_empty() && stored.is_empty() && status.kept_objects.is_empty() {
        return Ok(());
    }
    pass.nodes()?;
    if !cluster
        .foundation()
        .is_some_and(|foundation| pass.snapshot.fetched.contains_key(&foundation.version))
    {
        return Err(Waiting::Preparing);
    }
    let validity: Vec<Outcome> =
        (0..wanted.len()).map(|index| Ok(validation::addon(wanted, index)?)).collect();
    let mut handover = Handover::new(pass, cluster, &stored, &validity);
    let mut waits = Vec::new();
    status.addons.clear();
    for release in &stored {
        let index = wanted.iter().position(|addon| addon.name == release.name);
        let mut next = release.clone();
        let outcome = match index {
            // A mistake in the spec removes nothing.
            Some(index) if validity[index].is_err() => validity[index].clone(),
            Some(index) if wanted[index].namespace() == release.namespace => {
                reconcile(pass, &mut handover, &wanted[index], wanted, &stored, &mut next)
            }
            _ => match remove(pass, &mut handover, release, &stored, index.is_some()) {
                Ok(()) => continue,
                waiting => waiting,
            },
        };
        next.healthy = outcome.is_ok();
        next.message =
            text::bounded(outcome.as_ref().err().map(ToString::to_string).unwrap_or_default());
        waits.extend(outcome.err().map(|cause| on_addon(&release.name, cause)));
        status.addons.push(next);
    }
    for (addon, validity) in wanted.iter().zip(validity) {
        if let Err(problem) = validity {
            waits.push(problem);
        } else if status.addons.iter().all(|release| release.name != addon.name) {
            let name = addon.name.clone();
            let namespace = addon.namespace().to_owned();
            status.addons.push(AddonStatus { name, namespace, ..AddonStatus::default() });
            waits.push(on_addon(&addon.name, Waiting::Installing));
        }
    }
    waits.extend(handover.conclude(pass, &mut status.kept_objects).err());
    Waiting::most_telling(waits)
}

fn on_addon(name: &str, cause: Waiting) -> Waiting {
    Waiting::OnAddon { name: name.to_owned(), cause: Box::new(cause) }
}

/// The latest finding for that state of it. Asks for another when that is due.
fn finding<'a>(
    pass: &mut Pass<'a>,
    name: &str,
    about: Option<Digest>,
    task: Task,
) -> Option<&'a AddonFinding> {
    let report = pass.scope.addon_reports.get(name).filter(|report| report.about == about);
    let is_due = |report: &AddonReport| {
        let is_starting = matches!(
            report.finding,
            AddonFinding::Unhealthy(_)
                | AddonFinding::HookRunning(_)
                | AddonFinding::Unreachable(_)
        );
        pass.now.duration_since(report.at).abs()
            > if is_starting { WHILE_STARTING } else { AT_REST }
    };
    if report.is_none_or(is_due) {
        pass.start(task);
    }
    report.map(|report| &report.finding)
}

fn reconcile(
    pass: &mut Pass<'_>,
    handover: &mut Handover<'_>,
    addon: &Addon,
    wanted: &[Addon],
    stored: &[AddonStatus],
    release: &mut AddonStatus,
) -> Outcome {
    release.after.clone_from(&addon.after);
    let about = match digest(pass, addon) {
        Err(Waiting::Preparing) if release.healthy => return Ok(()),
        about => about?,
    };
    let is_done = |name: &&String| {
        let asked = wanted
            .iter()
            .find(|other| other.name == **name)
            .and_then(|other| digest(pass, other).ok());
        stored.iter().any(|other| other.name == **name && other.healthy && other.installed == asked)
    };
    if let Some(first) =
        addon.after.iter().find(|name| release.installed != Some(about) && !is_done(name))
    {
        return Err(Waiting::AfterAddon(first.clone()));
    }
    let (spare, take_over) = match handover.before_keeping(pass, release, addon, about) {
        // A manager that has just started does not know better than the last.
        Err(_) if release.healthy && release.installed == Some(about) => return Ok(()),
        objects => objects?,
    };
    let task = Task::KeepAddon { addon: Box::new(addon.clone()), about, spare, take_over };
    match finding(pass, &addon.name, Some(about), task) {
        Some(AddonFinding::Healthy) => release.installed = Some(about),
        Some(AddonFinding::Unhealthy(cause)) => {
            release.installed = Some(about);
            return Err(Waiting::AddonUnhealthy(cause.clone()));
        }
        Some(AddonFinding::HookRunning(hook)) => return Err(Waiting::HookRunning(hook.clone())),
        Some(AddonFinding::Failed(cause)) => return Err(Waiting::AddonFailed(cause.clone())),
        _ if release.healthy && release.installed == Some(about) => {}
        Some(AddonFinding::Unreachable(cause)) => {
            return Err(Waiting::ClusterUnreachable(cause.clone()));
        }
        Some(AddonFinding::Removed) | None => return Err(Waiting::Installing),
    }
    Ok(())
}

/// `Ok` once it is gone. What came after it goes first, unless it is only moving to another namespace.
fn remove(
    pass: &mut Pass<'_>,
    handover: &mut Handover<'_>,
    release: &AddonStatus,
    stored: &[AddonStatus],
    is_moving: bool,
) -> Outcome {
    if let Some(later) =
        stored.iter().find(|other| !is_moving && other.after.contains(&release.name))
    {
        return Err(Waiting::AfterAddon(later.name.clone()));
    }
    let spare = handover.before_removing(pass, release)?;
    let name = release.name.clone();
    let namespace = release.namespace.clone();
    let task = Task::RemoveAddon { name, namespace, spare };
    match finding(pass, &release.name, None, task) {
        Some(AddonFinding::Removed) if !pass.is_busy(&Subject::Addon(release.name.clone())) => {
            Ok(())
        }
        Some(AddonFinding::Failed(cause)) => Err(Waiting::AddonFailed(cause.clone())),
        _ => Err(Waiting::Uninstalling),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use stockman_api::AddonObject;

    use super::*;
    use crate::{AddonSurvey, TaskKind, fixtures::*};

    fn claim() -> AddonObject {
        let namespace = Some("shop".to_owned());
        let kind = "PersistentVolumeClaim".to_owned();
        AddonObject {
            group: String::new(),
            kind,
            namespace,
            name: "data".to_owned(),
            owns_claims: false,
        }
    }

    /// Plans an add-on that is installed as asked, while the status lists a claim as kept. Returns what
    /// it lists afterwards, and whether the claim is deleted.
    fn after_a_pass(
        installed: &[AddonObject],
        rendered: &[AddonObject],
        is_named: bool,
    ) -> (Vec<AddonObject>, bool) {
        let mut fleet = Fleet::new();
        let addon: Addon = parse(json!({ "name": "db", "namespace": "shop", "manifests": "{}" }));
        let about = digest(&fleet.pass(), &addon).ok();
        let release =
            json!({ "name": "db", "namespace": "shop", "installed": about, "healthy": true });
        let named = if is_named { vec![claim().to_string()] } else { Vec::new() };
        fleet.add(cluster(json!({
            "spec": { "addons": [addon], "discardAddonObjects": named },
            "status": { "addons": [release], "keptObjects": [claim()] },
        })));
        let survey = AddonSurvey {
            namespace: "shop".to_owned(),
            about,
            installed: installed.to_vec(),
            rendered: Some(rendered.to_vec()),
        };
        fleet.scope().addon_surveys.insert("db".to_owned(), survey);

        let mut pass = fleet.pass();
        let cluster = pass.cluster.unwrap();
        let mut status = cluster.status.clone().unwrap();
        let outcome = plan(&mut pass, cluster, &mut status);
        let is_deleted = steps(&pass.plan).contains(&TaskKind::DiscardAddonObject);
        assert_eq!(outcome.is_err(), is_deleted, "{outcome:?}");
        (status.kept_objects, is_deleted)
    }

    #[test]
    fn a_kept_object_is_deleted_only_once_it_is_named() {
        assert_eq!(after_a_pass(&[], &[], false), (vec![claim()], false));
        assert_eq!(after_a_pass(&[], &[], true), (vec![claim()], true));
    }

    #[test]
    fn an_object_that_an_add_on_has_again_is_no_longer_listed() {
        assert_eq!(after_a_pass(&[claim()], &[claim()], true), (Vec::new(), false));
    }

    #[test]
    fn after_an_edit_was_undone_halfway_an_object_stays_listed_until_it_has_left_its_release() {
        assert_eq!(after_a_pass(&[claim()], &[], true), (vec![claim()], false));
    }
}
