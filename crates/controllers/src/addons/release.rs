//! Surveys, installs, upgrades and uninstalls one release, sparing what the planner says to.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::DeleteParams};
use stockman_api::{Addon, AddonObject, Digest, Fault, text};
use stockman_planner::{AddonFinding, AddonSurvey};

use super::{
    drift,
    jail::Jail,
    material::Material,
    objects::Objects,
    records::{self, Record},
};
use stockman_store::{ignore_not_found, request_fault};

use crate::context::Context;

/// A release's description says what it was made from.
fn description(about: Digest) -> String {
    format!("stockman {about}")
}

fn is_current(records: &[Record], about: Digest) -> bool {
    records.last().is_some_and(|last| last.is_deployed_as(&description(about)))
}

fn material(context: &Context, namespace: &str, addon: &Addon) -> Material {
    let secrets = context.state.secrets(namespace).unwrap_or_default();
    let held = |source| secrets.source(&source).cloned().map(|data| (source, data));
    Material { addon: addon.clone(), sources: addon.sources().filter_map(held).collect() }
}

/// `inside` is the release's namespace in the cluster.
pub async fn survey(
    context: &Context,
    namespace: &str,
    name: &str,
    inside: &str,
    wanted: Option<(&Addon, Digest)>,
) -> Result<(), Fault> {
    let client = context.cluster_client(namespace)?;
    let records = records::current(&client, name, inside).await.map_err(Fault::transient)?;
    let installed =
        records::installed(&client, &records, inside).await.map_err(Fault::transient)?;
    let version = context.cluster(namespace)?.foundation().map(|foundation| foundation.version);
    let rendered = match wanted.zip(version) {
        Some(((_, about), _)) if is_current(&records, about) => Some(installed.clone()),
        // Should it not install either, that is reported when it is tried.
        Some(((addon, _), version)) => {
            context.render(&material(context, namespace, addon), version).await.ok()
        }
        None => None,
    };
    let (inside, about) = (inside.to_owned(), wanted.map(|(_, about)| about));
    let found = AddonSurvey { namespace: inside, about, installed, rendered };
    context
        .state
        .update_scope(namespace, |scope| scope.addon_surveys.insert(name.to_owned(), found));
    Ok(())
}

/// What to spare was decided from the last survey. If the release has changed since, as by a
/// restore or by hand, that survey is dropped, and the planner decides afresh.
async fn is_as_surveyed(
    context: &Context,
    client: &Client,
    namespace: &str,
    (name, inside): (&str, &str),
    records: &[Record],
) -> Result<bool> {
    let installed = records::installed(client, records, inside).await?;
    let is_same = context.state.update_scope(namespace, |scope| {
        let is_same =
            scope.addon_surveys.get(name).is_some_and(|survey| survey.installed == installed);
        if !is_same {
            scope.addon_surveys.remove(name);
        }
        is_same
    });
    Ok(is_same == Some(true))
}

pub async fn keep(
    context: &Context,
    namespace: &str,
    addon: &Addon,
    about: Digest,
    spare: &[AddonObject],
    take_over: &[AddonObject],
) -> Result<(), Fault> {
    let material = &material(context, namespace, addon);
    let (name, inside) = (addon.name.as_str(), addon.namespace());
    let converge = async |jail: &Jail, client: &Client| {
        let mut records = records::current(client, name, inside).await?;
        if !is_current(&records, about) {
            if !is_as_surveyed(context, client, namespace, (name, inside), &records).await? {
                return Ok(None);
            }
            let upgraded = upgrade(jail, client, material, about, &records, spare, take_over).await;
            survey(context, namespace, name, inside, Some((addon, about))).await?;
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
    context.report_on(namespace, name, Some(about), work).await
}

fn finding(material: &Material, error: &anyhow::Error) -> AddonFinding {
    match error.downcast_ref::<kube::Error>() {
        Some(own @ kube::Error::Api(_)) => {
            AddonFinding::Failed(material.describe(&anyhow::anyhow!(stockman_store::describe(own))))
        }
        Some(own) => AddonFinding::Unreachable(stockman_store::describe(own)),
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
        ignore_not_found(secrets.delete(&abandoned.name(), &DeleteParams::default()).await)?;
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
    context: &Context,
    namespace: &str,
    name: &str,
    inside: &str,
    spare: &[AddonObject],
) -> Result<(), Fault> {
    let uninstall = async |jail: &Jail, client: &Client| {
        let records = records::current(client, name, inside).await?;
        if !is_as_surveyed(context, client, namespace, (name, inside), &records).await? {
            return Ok(None);
        }
        for record in records.into_iter().filter(|_| !spare.is_empty()) {
            record.forget(client, spare).await?;
        }
        jail.helm(&["uninstall", "--ignore-not-found", "--namespace", inside, "--", name]).await?;
        context.state.update_scope(namespace, |scope| {
            if let Some(survey) = scope.addon_surveys.get_mut(name) {
                survey.installed.clear();
            }
        });
        anyhow::Ok(Some(AddonFinding::Removed))
    };
    let work = |jail: Jail, client: Client| async move {
        let failed = |error: anyhow::Error| {
            AddonFinding::Failed(text::bounded(error.to_string().replace('\n', " ")))
        };
        uninstall(&jail, &client).await.unwrap_or_else(|error| Some(failed(error)))
    };
    context.report_on(namespace, name, None, work).await
}

pub async fn discard(client: &Client, object: &AddonObject) -> Result<(), Fault> {
    Objects::new(client).delete(object).await.map_err(request_fault)
}
