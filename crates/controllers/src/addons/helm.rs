//! Runs Helm, with or without a cluster.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client, api::PostParams};
use serde_json::json;
use stockman_api::{AddonObject, Digest, Fault, Version};
use stockman_planner::{AddonFinding, AddonReport, node_config::ApiServer};
use stockman_state::AddonDryRun;

use super::{
    jail::{self, Jail},
    material::Material,
    objects,
};
use crate::{act::programs, context::Context, observe::sources};

const ACCOUNT: &str = "stockman-addons";

/// Renders an add-on with no cluster, and returns its objects.
pub async fn dry_run(
    context: &Arc<Context>,
    asked: AddonDryRun,
) -> Result<Vec<AddonObject>, Fault> {
    let AddonDryRun { namespace, version, addon, sources } = asked;
    let mut material = Material { addon, sources };
    for source in material.addon.sources() {
        let stored = sources::api(context, &namespace, &source).get_opt(source.parts().1).await;
        if let Some(object) = stored.map_err(stockman_store::request_fault)? {
            let data = source.data(&object.data);
            material.sources.push((source, data));
        }
    }
    let is_fetched = context.programs.lock().contains_key(&version);
    if !is_fetched {
        programs::fetch(context, version).await?;
    }
    let rendered = context.render(&material, version).await;
    rendered.map_err(|error| Fault::invalid(material.describe(&error)))
}

impl Context {
    pub(super) async fn render(
        &self,
        material: &Material,
        version: Version,
    ) -> Result<Vec<AddonObject>> {
        let mut jail = self.jail().await?;
        jail.connect("")?;
        let start =
            ["template", "--no-hooks", &format!("--kube-version={version}")].map(String::from);
        let rendered = jail.helm(&[start.to_vec(), material.lay_out(&jail)?].concat()).await?;
        objects::listed(&rendered, material.addon.namespace())
    }

    async fn jail(&self) -> Result<Jail> {
        let program = self.programs.lock().values().find_map(|programs| programs.helm());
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
        let cluster = self.cluster(namespace)?;
        let api_server = self
            .state
            .secrets(namespace)
            .and_then(|secrets| secrets.api_server_for_manager(&cluster));
        let ApiServer { url: server, ca } = api_server.context("the Cluster is gone")?;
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
            stockman_store::apply(&client, &serde_json::from_value(object)?, true).await?;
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
    pub(super) async fn report_on<F: Future<Output = Option<AddonFinding>>>(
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
        self.state
            .update_scope(namespace, |scope| scope.addon_reports.insert(name.to_owned(), report));
        Ok(())
    }
}
