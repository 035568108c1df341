//! Lets a jailed Helm into a cluster.

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client, api::PostParams};
use serde_json::json;

use crate::{
    error::{Error, Result},
    jail::Jail,
};

const ACCOUNT: &str = "stockman-addons";
const NAMESPACE: &str = "kube-system";
/// A little longer than Helm may run.
const TOKEN_SECONDS: i64 = 20 * 60;

/// Gives the jail a short-lived token of the cluster's own, which is in no file.
pub async fn sign_in(jail: &mut Jail, client: &Client, server: &str, ca: &str) -> Result<()> {
    let account = json!({
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": { "name": ACCOUNT, "namespace": NAMESPACE },
    });
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": { "name": "stockman:addons" },
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": [{ "kind": "ServiceAccount", "name": ACCOUNT, "namespace": NAMESPACE }],
    });
    for object in [account, binding] {
        let object = serde_json::from_value(object).map_err(Error::manifests)?;
        stockman_store::apply(client, &object, true).await?;
    }
    let request = json!({ "spec": { "audiences": [], "expirationSeconds": TOKEN_SECONDS } });
    let request = serde_json::from_value(request).map_err(Error::manifests)?;
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), NAMESPACE);
    let reply = accounts.create_token_request(ACCOUNT, &PostParams::default(), &request).await?;
    let reply = json!(reply);
    let token = reply["status"]["token"].as_str().ok_or(Error::NoToken)?;

    jail.allow_downloads(server.trim_start_matches("https://").split('/').next())?;
    jail.write("cluster-ca.crt", ca)?;
    jail.set("HELM_KUBECAFILE", "/cluster-ca.crt");
    jail.set("HELM_KUBEAPISERVER", server);
    jail.set("HELM_KUBETOKEN", token);
    Ok(())
}
