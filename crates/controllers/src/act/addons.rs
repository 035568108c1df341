//! Surveys, reconciles and removes add-ons through Helm, and tells the planner what came of it.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use kube::Client;
use stockman_api::{Addon, AddonObject, Digest, Fault, Version, text};
use stockman_helm::{Apis, Error, Jail, Material, Release};
use stockman_planner::{AddonFinding, AddonReport, AddonSurvey, is_addon_superseded};

use super::metrics_api;
use crate::{context::Context, observe::watch::probe};

/// While Helm works, this is how often it is asked whether that is still wanted.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// One add-on of one cluster.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub context: &'a Context,
    /// The Cluster's namespace in the store.
    pub namespace: &'a str,
    pub name: &'a str,
    /// The release's namespace in the cluster.
    pub release_namespace: &'a str,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum AddonError {
    /// The manager cannot get at the cluster, which says nothing about the add-on.
    #[error(transparent)]
    NoAccess(#[from] Fault),
    #[error(transparent)]
    Helm(#[from] Error),
}

pub(super) async fn render(
    context: &Context,
    material: &Material,
    version: Version,
    apis: &Apis,
) -> Result<Vec<AddonObject>, AddonError> {
    Ok(stockman_helm::render(jail(context).await?, material, version, apis).await?)
}

pub(super) async fn jail(context: &Context) -> Result<Jail, Fault> {
    let helm = context.programs.lock().values().find_map(|programs| programs.helm());
    let helm = helm.ok_or_else(|| Fault::transient("Helm has not been fetched yet"))?;
    let program = context.settings.held.path(helm.sha256);
    let scratch = context.settings.scratch.clone();
    let made = tokio::task::spawn_blocking(move || Jail::new(&scratch, &program)).await;
    made.map_err(Fault::transient)?.map_err(Fault::transient)
}

/// Helm exits alike whatever went wrong, so the cluster is asked whether it was the cause.
async fn is_unreachable(error: &AddonError, client: Result<Client, Fault>) -> bool {
    match (error, client) {
        (AddonError::NoAccess(_) | AddonError::Helm(Error::Unreachable(_)), _) => true,
        (AddonError::Helm(Error::Helm(_)), Ok(client)) => probe(&client).await.is_err(),
        (AddonError::Helm(Error::Helm(_)), Err(_)) => true,
        (AddonError::Helm(_), _) => false,
    }
}

impl Target<'_> {
    pub async fn survey(self, wanted: Option<(&Addon, Digest)>) -> Result<(), Fault> {
        let client = self.context.cluster_client(self.namespace)?;
        let release = self.release(&client).await.map_err(Fault::transient)?;
        let installed = release.objects().await.map_err(Fault::transient)?;
        let cluster = self.context.cluster(self.namespace)?;
        let rendered = match wanted.zip(cluster.foundation()) {
            Some(((_, about), _)) if release.is_made_from(about) => Some(installed.clone()),
            // Should it not install either, that is reported when it is tried.
            Some(((addon, _), foundation)) => {
                let apis = Apis::served_by(&client).await.map_err(Fault::transient)?;
                render(self.context, &self.material(addon), foundation.version, &apis).await.ok()
            }
            None => None,
        };
        let survey = AddonSurvey {
            namespace: self.release_namespace.to_owned(),
            about: wanted.map(|(_, about)| about),
            installed,
            rendered,
        };
        self.context.state.update_scope(self.namespace, |scope| {
            scope.addon_surveys.insert(self.name.to_owned(), survey)
        });
        Ok(())
    }

    /// A failure goes into the add-on's report, where the planner looks for it.
    pub async fn reconcile(
        self,
        addon: &Addon,
        about: Digest,
        spare: &[AddonObject],
        take_over: &[AddonObject],
    ) {
        let material = self.material(addon);
        let converge = async {
            let (jail, client) = self.sign_in().await?;
            let mut release = self.release(&client).await?;
            if !release.is_made_from(about) {
                if !self.is_as_surveyed(&release).await? {
                    return Ok(None);
                }
                let mut take_over = take_over.to_vec();
                take_over.extend(metrics_api::to_hand_over(&client, &self.rendered()).await?);
                let upgraded = tokio::select! {
                    upgraded = release.upgrade(&jail, &material, about, spare, &take_over) => upgraded,
                    never = self.oversee(&jail, &client, about) => match never {},
                };
                self.survey(Some((addon, about))).await?;
                upgraded?;
                release = self.release(&client).await?;
            }
            let unready = release.undo_drift().await?;
            Ok(Some(unready.map_or(AddonFinding::Healthy, AddonFinding::Unhealthy)))
        };
        self.report(Some(about), converge.await, |error| material.describe(error)).await;
    }

    /// A failure goes into the add-on's report, where the planner looks for it.
    pub async fn remove(self, spare: &[AddonObject]) {
        let uninstall = async {
            let (jail, client) = self.sign_in().await?;
            let release = self.release(&client).await?;
            if !self.is_as_surveyed(&release).await? {
                return Ok(None);
            }
            release.uninstall(&jail, spare).await?;
            self.context.state.update_scope(self.namespace, |scope| {
                if let Some(survey) = scope.addon_surveys.get_mut(self.name) {
                    survey.installed.clear();
                }
            });
            Ok(Some(AddonFinding::Removed))
        };
        let describe = |error: &AddonError| text::bounded(error.to_string().replace('\n', " "));
        self.report(None, uninstall.await, describe).await;
    }

    /// Says which hook Helm waits for, and interrupts it once its work has been overtaken.
    async fn oversee(self, jail: &Jail, client: &Client, about: Digest) -> Infallible {
        let state = &self.context.state;
        loop {
            tokio::time::sleep(LOOK_AGAIN).await;
            let is_superseded = state.cluster(self.namespace).is_some_and(|(snapshot, _)| {
                is_addon_superseded(&snapshot, self.namespace, self.name, about, Timestamp::now())
            });
            if is_superseded {
                jail.interrupt();
            } else if let Ok(Ok(release)) =
                tokio::time::timeout(LOOK_AGAIN, self.release(client)).await
                && let Some(hook) = release.running_hook()
            {
                self.record(Some(about), AddonFinding::HookRunning(text::bounded(hook)));
                state.wake_planner(self.namespace);
            }
        }
    }

    fn rendered(self) -> Vec<AddonObject> {
        let scope = self.context.state.scope(self.namespace);
        let survey = scope.as_ref().and_then(|scope| scope.addon_surveys.get(self.name));
        survey.and_then(|survey| survey.rendered.clone()).unwrap_or_default()
    }

    async fn release<'a>(&'a self, client: &'a Client) -> Result<Release<'a>, Error> {
        Release::read(client, self.name, self.release_namespace).await
    }

    fn material(self, addon: &Addon) -> Material {
        let secrets = self.context.state.secrets(self.namespace).unwrap_or_default();
        let with_data = |source| secrets.source(&source).cloned().map(|data| (source, data));
        Material { addon: addon.clone(), sources: addon.sources().filter_map(with_data).collect() }
    }

    async fn sign_in(self) -> Result<(Jail, Client), Fault> {
        let client = self.context.cluster_client(self.namespace)?;
        let cluster = self.context.cluster(self.namespace)?;
        let secrets = self.context.state.secrets(self.namespace);
        let server = secrets.and_then(|secrets| secrets.api_server_for_manager(&cluster));
        let server = server.ok_or_else(|| Fault::transient("the Cluster is gone"))?;
        let mut jail = jail(self.context).await?;
        let signed_in = stockman_helm::sign_in(&mut jail, &client, &server.url, &server.ca).await;
        signed_in.map_err(Fault::transient)?;
        Ok((jail, client))
    }

    /// What to spare was decided from the last survey. If the release has changed since, as by a
    /// restore or by hand, that survey is dropped, and the planner decides afresh.
    async fn is_as_surveyed(self, release: &Release<'_>) -> Result<bool, Error> {
        let installed = release.objects().await?;
        let is_same = self.context.state.update_scope(self.namespace, |scope| {
            let survey = scope.addon_surveys.get(self.name);
            let is_same = survey.is_some_and(|survey| survey.installed == installed);
            if !is_same {
                scope.addon_surveys.remove(self.name);
            }
            is_same
        });
        Ok(is_same == Some(true))
    }

    /// `Ok(None)` means that nothing was done, and leaves the last report in place.
    async fn report(
        self,
        about: Option<Digest>,
        result: Result<Option<AddonFinding>, AddonError>,
        describe: impl FnOnce(&AddonError) -> String,
    ) {
        let finding = match result {
            Ok(None) => return,
            Ok(Some(finding)) => finding,
            Err(error) => {
                if is_unreachable(&error, self.context.cluster_client(self.namespace)).await {
                    AddonFinding::Unreachable(describe(&error))
                } else {
                    AddonFinding::Failed(describe(&error))
                }
            }
        };
        self.record(about, finding);
    }

    fn record(self, about: Option<Digest>, finding: AddonFinding) {
        let report = AddonReport { at: Timestamp::now(), about, finding };
        self.context.state.update_scope(self.namespace, |scope| {
            scope.addon_reports.insert(self.name.to_owned(), report)
        });
    }
}

#[cfg(test)]
mod tests {
    use stockman_apiserver::ApiServer;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_cluster_and_not_helms_wording_says_whether_it_is_unreachable() {
        let cluster = ApiServer::new();
        let failed = Error::Helm("cluster unreachable, says this chart".to_owned()).into();
        assert!(!is_unreachable(&failed, Ok(cluster.client())).await);
        assert!(is_unreachable(&failed, Err(Fault::transient("no client"))).await);

        cluster.set_away(true);
        assert!(is_unreachable(&failed, Ok(cluster.client())).await);
        assert!(!is_unreachable(&Error::NoObjects.into(), Ok(cluster.client())).await);
    }
}
