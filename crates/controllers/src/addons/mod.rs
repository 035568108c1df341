//! Add-ons, as releases of the real Helm. A release's description says what it was made from, so
//! the cluster itself tells whether it has to be upgraded.

mod drift;
mod jail;
mod material;
mod objects;
mod records;
mod release;

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client, api::PostParams};
use serde::{Deserialize, Serialize};
use serde_json::json;
use stockman_api::{AddonObject, Digest, Fault, Version};
use stockman_planner::{AddonFinding, AddonReport};

use jail::Jail;
pub use material::Material;
pub(crate) use release::{discard, keep, remove, survey};

use crate::{Fleet, act, observe::sources};

const ACCOUNT: &str = "stockman-addons";

/// An add-on to try before it is applied. Sources that it lacks are read from the store.
#[derive(Serialize, Deserialize)]
pub struct DryRun {
    pub namespace: String,
    pub version: Version,
    pub material: Material,
}

impl Fleet {
    /// Renders it with no cluster, and returns its objects. The error is for a person.
    pub async fn dry_run_addon(
        self: &Arc<Self>,
        asked: DryRun,
    ) -> Result<Vec<AddonObject>, String> {
        let DryRun { namespace, version, mut material } = asked;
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
            self.render(&material, version).await
        };
        render.await.map_err(|error| material.describe(&error))
    }

    async fn render(&self, material: &Material, version: Version) -> Result<Vec<AddonObject>> {
        let mut jail = self.jail().await?;
        jail.connect("")?;
        let start =
            ["template", "--no-hooks", &format!("--kube-version={version}")].map(String::from);
        let rendered = jail.helm(&[start.to_vec(), material.lay_out(&jail)?].concat()).await?;
        objects::listed(&rendered, material.addon.namespace())
    }

    async fn jail(&self) -> Result<Jail> {
        let program = self.state().programs.values().find_map(|programs| programs.helm());
        let cached =
            self.settings.held.path(program.context("Helm has not been fetched yet")?.sha256);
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

    /// Runs `work` in the cluster, and notes what came of it, if anything did.
    async fn report_on<F: Future<Output = Option<AddonFinding>>>(
        &self,
        namespace: &str,
        name: &str,
        about: Option<Digest>,
        work: impl FnOnce(Jail, Client) -> F,
    ) -> Result<(), Fault> {
        let finding = match self.jail_for(namespace).await {
            Ok((jail, client)) => work(jail, client).await,
            Err(error) => Some(AddonFinding::Unreachable(error.root_cause().to_string())),
        };
        let Some(finding) = finding else { return Ok(()) };
        let report = AddonReport { at: Timestamp::now(), about, finding };
        self.state().scope(namespace).addon_reports.insert(name.to_owned(), report);
        Ok(())
    }
}
