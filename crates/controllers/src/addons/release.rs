//! Surveys, installs, upgrades and uninstalls one release, sparing what the planner says to.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::DeleteParams};
use stockman_api::{Addon, AddonObject, Digest, Fault, text};
use stockman_planner::{AddonFinding, AddonSurvey};

use super::{
    Material, drift,
    jail::Jail,
    objects::Objects,
    records::{self, Record},
};
use crate::{Fleet, fault, gone};

/// A release's description says what it was made from.
fn description(about: Digest) -> String {
    format!("stockman {about}")
}

fn is_current(records: &[Record], about: Digest) -> bool {
    records.last().is_some_and(|last| last.is_deployed_as(&description(about)))
}

fn material(fleet: &Fleet, namespace: &str, addon: &Addon) -> Material {
    let state = fleet.state();
    let held = |source| {
        let data = state.sources.get(&(namespace.to_owned(), Clone::clone(&source)))?;
        Some((source, data.as_ref().clone()))
    };
    Material { addon: addon.clone(), sources: addon.sources().filter_map(held).collect() }
}

/// `inside` is the release's namespace in the cluster.
pub async fn survey(
    fleet: &Fleet,
    namespace: &str,
    name: &str,
    inside: &str,
    wanted: Option<(&Addon, Digest)>,
) -> Result<(), Fault> {
    let client = fleet.cluster_client(namespace)?;
    let records = records::current(&client, name, inside).await.map_err(Fault::transient)?;
    let installed =
        records::installed(&client, &records, inside).await.map_err(Fault::transient)?;
    let version =
        fleet.state().scope(namespace).cluster().and_then(|own| Some(own.foundation()?.version));
    let rendered = match wanted.zip(version) {
        Some(((_, about), _)) if is_current(&records, about) => Some(installed.clone()),
        // Should it not install either, that is reported when it is tried.
        Some(((addon, _), version)) => {
            fleet.render(&material(fleet, namespace, addon), version).await.ok()
        }
        None => None,
    };
    let (inside, about) = (inside.to_owned(), wanted.map(|(_, about)| about));
    let found = AddonSurvey { namespace: inside, about, installed, rendered };
    fleet.state().scope(namespace).addon_surveys.insert(name.to_owned(), found);
    Ok(())
}

/// What to spare was decided from the last survey. If the release has changed since, as by a
/// restore or by hand, that survey is dropped, and the planner decides afresh.
async fn is_as_surveyed(
    fleet: &Fleet,
    client: &Client,
    namespace: &str,
    (name, inside): (&str, &str),
    records: &[Record],
) -> Result<bool> {
    let installed = records::installed(client, records, inside).await?;
    let mut state = fleet.state();
    let surveys = &mut state.scope(namespace).addon_surveys;
    let is_same = surveys.get(name).is_some_and(|survey| survey.installed == installed);
    if !is_same {
        surveys.remove(name);
    }
    Ok(is_same)
}

pub async fn keep(
    fleet: &Fleet,
    namespace: &str,
    addon: &Addon,
    about: Digest,
    spare: &[AddonObject],
    take_over: &[AddonObject],
) -> Result<(), Fault> {
    let material = &material(fleet, namespace, addon);
    let (name, inside) = (addon.name.as_str(), addon.namespace());
    let converge = async |jail: &Jail, client: &Client| {
        let mut records = records::current(client, name, inside).await?;
        if !is_current(&records, about) {
            if !is_as_surveyed(fleet, client, namespace, (name, inside), &records).await? {
                return Ok(None);
            }
            let upgraded = upgrade(jail, client, material, about, &records, spare, take_over).await;
            survey(fleet, namespace, name, inside, Some((addon, about))).await?;
            upgraded?;
            records = records::current(client, name, inside).await?;
        }
        let unready =
            drift::undo(client, addon, records.last().map_or("", Record::manifest)).await?;
        anyhow::Ok(Some(unready.map_or(AddonFinding::Healthy, AddonFinding::Unhealthy)))
    };
    let work = |jail: Jail, client: Client| async move {
        converge(&jail, &client).await.unwrap_or_else(|error| Some(finding(material, &error)))
    };
    fleet.report_on(namespace, name, Some(about), work).await
}

fn finding(material: &Material, error: &anyhow::Error) -> AddonFinding {
    match error.downcast_ref::<kube::Error>() {
        Some(own @ kube::Error::Api(_)) => {
            AddonFinding::Failed(material.describe(&anyhow::anyhow!(crate::describe(own))))
        }
        Some(own) => AddonFinding::Unreachable(crate::describe(own)),
        None if error.is::<Fault>() || error.to_string().contains("cluster unreachable") => {
            AddonFinding::Unreachable(material.describe(error))
        }
        None => AddonFinding::Failed(material.describe(error)),
    }
}

async fn upgrade(
    jail: &Jail,
    client: &Client,
    material: &Material,
    about: Digest,
    records: &[Record],
    spare: &[AddonObject],
    take_over: &[AddonObject],
) -> Result<()> {
    let (addon, mut objects) = (&material.addon, Objects::new(client));
    if let Some(abandoned) = records.last().filter(|last| last.is_pending()) {
        // Its Helm ended with the last manager, and no other would go on from there.
        let secrets = Api::<Secret>::namespaced(client.clone(), addon.namespace());
        gone(secrets.delete(&abandoned.name(), &DeleteParams::default()).await)?;
    }
    let mut protected = Vec::new();
    for object in spare {
        protected.extend(objects.protect(object).await?.then_some(object));
    }
    for object in take_over {
        objects.hand_to(object, &addon.name, addon.namespace()).await?;
    }
    tracing::info!("installing add-on {}", addon.name);
    let start = "upgrade --install --create-namespace --reset-values --server-side=true --force-conflicts --history-max=5";
    let described = format!("--description={}", description(about));
    let start: Vec<String> = start.split(' ').map(String::from).chain([described]).collect();
    let upgraded = jail.helm(&[start, material.lay_out(jail)?].concat()).await;
    // Or an object that was handed over could never be pruned by its new add-on.
    for object in protected {
        objects.unprotect(object).await?;
    }
    upgraded.map(drop)
}

pub async fn remove(
    fleet: &Fleet,
    namespace: &str,
    name: &str,
    inside: &str,
    spare: &[AddonObject],
) -> Result<(), Fault> {
    let uninstall = async |jail: &Jail, client: &Client| {
        let records = records::current(client, name, inside).await?;
        if !is_as_surveyed(fleet, client, namespace, (name, inside), &records).await? {
            return Ok(None);
        }
        for record in records.into_iter().filter(|_| !spare.is_empty()) {
            record.forget(client, spare).await?;
        }
        jail.helm(&["uninstall", "--ignore-not-found", "--namespace", inside, "--", name]).await?;
        let mut state = fleet.state();
        let surveys = &mut state.scope(namespace).addon_surveys;
        surveys.get_mut(name).into_iter().for_each(|survey| survey.installed.clear());
        anyhow::Ok(Some(AddonFinding::Removed))
    };
    let work = |jail: Jail, client: Client| async move {
        let failed = |error: anyhow::Error| {
            AddonFinding::Failed(text::bounded(error.to_string().replace('\n', " ")))
        };
        uninstall(&jail, &client).await.unwrap_or_else(|error| Some(failed(error)))
    };
    fleet.report_on(namespace, name, None, work).await
}

pub async fn discard(client: &Client, object: &AddonObject) -> Result<(), Fault> {
    Objects::new(client).delete(object).await.map_err(fault)
}
