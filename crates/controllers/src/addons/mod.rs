//! Add-ons, as releases of the real Helm. A release's description says what it was made from, so
//! the cluster itself tells whether it has to be upgraded.

mod drift;
mod jail;
mod material;

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::{
    Api, Client,
    api::{DeleteParams, PostParams},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockman_api::{Addon, Digest, Fault, Version};
use stockman_planner::{AddonFinding, AddonReport};

use jail::Jail;
pub use material::Material;

use crate::{Fleet, act, gone, observe::sources};

const ACCOUNT: &str = "stockman-addons";

/// An add-on to try before it is applied. Sources that it lacks are read from the store.
#[derive(Serialize, Deserialize)]
pub struct Rehearsal {
    pub namespace: String,
    pub version: Version,
    pub material: Material,
}

impl Fleet {
    /// Renders it with no cluster. The error is for a person.
    pub async fn rehearse_addon(self: &Arc<Self>, asked: Rehearsal) -> Result<(), String> {
        let Rehearsal { namespace, version, mut material } = asked;
        for source in material.addon.sources() {
            let stored = sources::api(self, &namespace, &source).get_opt(source.parts().1).await;
            let data =
                stored.map_err(|error| crate::describe(&error))?.map(|own| source.data(&own.data));
            material.sources.extend(data.map(|data| (source, data)));
        }
        let render = async {
            if !self.state().programs.contains_key(&version) {
                act::programs::fetch(self, version).await?;
            }
            let mut jail = self.jail().await?;
            jail.connect("")?;
            let start = vec!["template".to_owned(), format!("--kube-version={version}")];
            jail.helm(&[start, material.lay_out(&jail)?].concat()).await
        };
        render.await.map(drop).map_err(|error| material.describe(&error))
    }

    async fn jail(&self) -> Result<Jail> {
        let program = self.state().programs.values().find_map(|programs| programs.helm());
        let cached =
            self.settings.cache.path(program.context("Helm has not been fetched yet")?.sha256);
        let scratch = self.settings.scratch.clone();
        Ok(tokio::task::spawn_blocking(move || {
            Jail::new(&scratch, &jail::stage(&scratch, &cached)?)
        })
        .await??)
    }

    /// With a short-lived token of the cluster's own, which is in no file.
    async fn jail_for(&self, namespace: &str) -> Result<(Jail, Client)> {
        let client = self.cluster_client(namespace)?;
        let known = {
            let state = self.state();
            let cluster = state.snapshot.scopes.get(namespace).and_then(|scope| scope.cluster());
            cluster.and_then(|cluster| state.managers_server(cluster))
        };
        let (server, ca) = known.context("the Cluster is gone")?;
        let account =
            json!({ "kind": "ServiceAccount", "name": ACCOUNT, "namespace": "kube-system" });
        let objects = [
            json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": ACCOUNT, "namespace": "kube-system" } }),
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": { "name": "stockman:addons" },
                "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin" },
                "subjects": [account],
            }),
        ];
        for object in objects {
            act::write::apply(&client, &serde_json::from_value(object)?, true).await?;
        }
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), "kube-system");
        let request = serde_json::from_value(
            json!({ "spec": { "audiences": [], "expirationSeconds": 1200 } }),
        )?;
        let token =
            json!(accounts.create_token_request(ACCOUNT, &PostParams::default(), &request).await?);

        let mut jail = self.jail().await?;
        jail.connect(server.trim_start_matches("https://").split('/').next().unwrap_or_default())?;
        jail.write("cluster-ca.crt", ca)?;
        jail.set("HELM_KUBECAFILE", "/cluster-ca.crt");
        jail.set("HELM_KUBEAPISERVER", server);
        jail.set("HELM_KUBETOKEN", token["status"]["token"].as_str().unwrap_or_default());
        Ok((jail, client))
    }

    /// Runs `work` in the cluster, and notes what came of it.
    async fn report_on<F: Future<Output = AddonFinding>>(
        &self,
        namespace: &str,
        name: &str,
        about: Option<Digest>,
        work: impl FnOnce(Jail, Client) -> F,
    ) -> Result<(), Fault> {
        let finding = match self.jail_for(namespace).await {
            Ok((jail, client)) => work(jail, client).await,
            Err(error) => AddonFinding::Unreachable(error.root_cause().to_string()),
        };
        let report = AddonReport { at: Timestamp::now(), about, finding };
        self.state().scope(namespace).addon_reports.insert(name.to_owned(), report);
        Ok(())
    }
}

/// Null where there is none.
async fn release(jail: &Jail, addon: &Addon) -> Result<Value> {
    match jail
        .helm(&["status", "--output=json", "--namespace", addon.namespace(), &addon.name])
        .await
    {
        Err(error) if error.to_string().contains("release: not found") => Ok(Value::Null),
        said => Ok(serde_json::from_slice(&said?)?),
    }
}

async fn converge(
    jail: &Jail,
    client: &Client,
    material: &Material,
    about: Digest,
) -> Result<Option<String>> {
    let (addon, mark) = (&material.addon, format!("stockman {about}"));
    let mut found = release(jail, addon).await?;
    if found["info"]["status"].as_str().is_some_and(|own| own.starts_with("pending")) {
        // Its Helm ended with the last manager, and no other would go on from there.
        let record = format!("sh.helm.release.v1.{}.v{}", addon.name, found["version"]);
        gone(
            Api::<Secret>::namespaced(client.clone(), addon.namespace())
                .delete(&record, &DeleteParams::default())
                .await,
        )?;
    }
    if found["info"]["status"] != "deployed" || found["info"]["description"] != mark {
        tracing::info!("installing add-on {}", addon.name);
        let start = "upgrade --install --create-namespace --reset-values --server-side=true --force-conflicts --history-max=5";
        let start: Vec<String> =
            start.split(' ').map(String::from).chain([format!("--description={mark}")]).collect();
        jail.helm(&[start, material.lay_out(jail)?].concat()).await?;
        found = release(jail, addon).await?;
    }
    drift::undo(client, addon, found["manifest"].as_str().unwrap_or_default()).await
}

pub(crate) async fn keep(
    fleet: &Fleet,
    namespace: &str,
    addon: &Addon,
    about: Digest,
) -> Result<(), Fault> {
    let held = |source| {
        let data = fleet
            .state()
            .sources
            .get(&(namespace.to_owned(), Clone::clone(&source)))?
            .as_ref()
            .clone();
        Some((source, data))
    };
    let material =
        Material { addon: addon.clone(), sources: addon.sources().filter_map(held).collect() };
    let work = |jail: Jail, client: Client| async move {
        match converge(&jail, &client, &material, about).await {
            Ok(unready) => unready.map_or(AddonFinding::Healthy, AddonFinding::Unhealthy),
            Err(error) => match error.downcast_ref::<kube::Error>() {
                Some(own @ kube::Error::Api(_)) => {
                    AddonFinding::Failed(material.describe(&anyhow::anyhow!(crate::describe(own))))
                }
                Some(own) => AddonFinding::Unreachable(crate::describe(own)),
                None if error.to_string().contains("cluster unreachable") => {
                    AddonFinding::Unreachable(material.describe(&error))
                }
                None => AddonFinding::Failed(material.describe(&error)),
            },
        }
    };
    fleet.report_on(namespace, &addon.name, Some(about), work).await
}

pub(crate) async fn remove(
    fleet: &Fleet,
    namespace: &str,
    name: &str,
    inside: &str,
) -> Result<(), Fault> {
    let work = |jail: Jail, _| async move {
        let said = jail
            .helm(&["uninstall", "--ignore-not-found", "--namespace", inside, "--", name])
            .await;
        said.map_or_else(
            |error| AddonFinding::Failed(error.to_string().replace('\n', " ")),
            |_| AddonFinding::Removed,
        )
    };
    fleet.report_on(namespace, name, None, work).await
}
