//! A cluster that exists already: its kubeconfig, and certificates from its own signers.

use std::{sync::Arc, time::Duration};

use base64::prelude::*;
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1::Secret};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use stockman_api::{ClusterUid, Fault, FaultKind, agent::Identity, manifest};
use stockman_state::ExternalCluster;
use stockman_store::{request_fault, secret_files};

use crate::context::Context;

const SIGNING_LIMIT: Duration = Duration::from_secs(5);

/// Whoever writes the Secret may be a tenant, and the manager runs as root.
fn check(text: &str) -> Result<ExternalCluster, String> {
    const USER_FIELDS: [&str; 3] = ["client-certificate-data", "client-key-data", "token"];
    let documents: Vec<Value> =
        manifest::read_yaml(text.as_bytes()).map_err(|_| "it is not YAML or JSON")?;
    let config = documents.first().ok_or("it is empty")?;
    let entry = |part: &str, name: &Value| {
        let entries = config[format!("{part}s")].as_array().into_iter().flatten();
        let found = entries
            .filter(|entry| entry["name"] == *name)
            .find_map(|entry| entry[part].as_object());
        found.ok_or(format!("it has no current {part}"))
    };
    let context = entry("context", &config["current-context"])?;
    let named = |part: &str| entry(part, context.get(part).unwrap_or(&Value::Null));
    let (cluster, user) = (named("cluster")?, named("user")?);
    let allowed = |name: &&String| {
        USER_FIELDS.contains(&name.as_str())
            || ["server", "certificate-authority-data", "extensions"].contains(&name.as_str())
    };
    if let Some(name) = cluster.keys().chain(user.keys()).find(|name| !allowed(name)) {
        return Err(format!(
            "it sets {name}, and may run no command and name no file; give it only a server, embedded certificates or a token"
        ));
    }
    let field =
        |name: &str| cluster.get(name).and_then(Value::as_str).ok_or(format!("it has no {name}"));
    let (server, encoded_ca) =
        (field("server")?.trim_end_matches('/'), field("certificate-authority-data")?);
    let ca = BASE64_STANDARD.decode(encoded_ca).ok().and_then(|ca| String::from_utf8(ca).ok());
    if !server.starts_with("https://") {
        return Err("its server does not start with https://".to_owned());
    }
    let user: Value =
        USER_FIELDS.iter().filter_map(|name| Some((*name, user.get(*name)?.clone()))).collect();
    let kubeconfig = json!({
        "current-context": "only",
        "contexts": [{ "name": "only", "context": { "cluster": "only", "user": "only" } }],
        "clusters": [{ "name": "only", "cluster": { "server": server, "certificate-authority-data": encoded_ca } }],
        "users": [{ "name": "only", "user": user }],
    });
    Ok(ExternalCluster {
        server: server.to_owned(),
        ca: ca.ok_or("its certificate-authority-data is not base64")?,
        kubeconfig,
    })
}

pub async fn read(
    context: &Context,
    namespace: &str,
    uid: &ClusterUid,
    secret: &str,
) -> Result<Arc<ExternalCluster>, Fault> {
    let invalid = |cause: &str| Fault::new(FaultKind::Invalid, format!("Secret {secret}: {cause}"));
    let stored = Api::<Secret>::namespaced(context.store.clone(), namespace)
        .get_opt(secret)
        .await
        .map_err(request_fault)?;
    let files = secret_files(
        &stored
            .ok_or_else(|| invalid("it does not exist; create it in the Cluster's namespace"))?,
    );
    let text = files.get("kubeconfig").ok_or_else(|| invalid("it has no key `kubeconfig`"))?;
    let external = Arc::new(check(text).map_err(|cause| invalid(&cause))?);
    context.state.set_external(namespace, uid, external.clone());
    Ok(external)
}

/// Submits and approves a signing request. The caller has checked what it asks for.
pub async fn sign_in_cluster(
    context: &Context,
    namespace: &str,
    identity: Identity,
    request: &str,
) -> Result<String, Fault> {
    let (signer, usage) = match identity {
        Identity::KubeletClient => ("kubernetes.io/kube-apiserver-client-kubelet", "client auth"),
        Identity::KubeletServer => ("kubernetes.io/kubelet-serving", "server auth"),
        _ => ("kubernetes.io/kube-apiserver-client", "client auth"),
    };
    let requests = Api::<CertificateSigningRequest>::all(context.cluster_client(namespace)?);
    let asked = json!({
        "metadata": { "generateName": "stockman-" },
        "spec": { "request": BASE64_STANDARD.encode(request), "signerName": signer, "usages": ["digital signature", usage] },
    });
    let asked = serde_json::from_value(asked).map_err(Fault::transient)?;
    let name =
        requests.create(&PostParams::default(), &asked).await.map_err(request_fault)?.name_any();
    let approval = json!({ "status": { "conditions": [{ "type": "Approved", "status": "True", "reason": "StockmanMachine" }] } });
    let signed = async {
        requests
            .patch_approval(&name, &PatchParams::default(), &Patch::Merge(approval))
            .await
            .map_err(request_fault)?;
        loop {
            if let Some(certificate) = requests
                .get(&name)
                .await
                .map_err(request_fault)?
                .status
                .and_then(|status| status.certificate)
            {
                return String::from_utf8(certificate.0).map_err(Fault::transient);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let signed = tokio::time::timeout(SIGNING_LIMIT, signed).await;
    requests.delete(&name, &DeleteParams::default()).await.ok();
    signed.map_err(|_| {
        Fault::transient(format!(
            "the cluster's signer {signer} did not sign; enable it in its controller manager"
        ))
    })?
}

#[cfg(test)]
mod tests {
    use super::check;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: k, user: u}}}}]\n\
             clusters: [{{name: k, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]"
        )
    }

    #[test]
    fn a_kubeconfig_that_runs_a_command_or_names_a_file_is_refused() {
        let ca = "certificate-authority-data: Y2E=";
        assert_eq!(check(&kubeconfig(ca, "token: t")).unwrap().ca, "ca");
        for (cluster, user, named) in [
            (ca, "exec: {command: id}", "exec"),
            (ca, "auth-provider: {name: gcp}", "auth-provider"),
            (ca, "tokenFile: /etc/shadow", "tokenFile"),
            (ca, "client-key: /root/key", "client-key"),
            ("certificate-authority: /etc/ca", "token: t", "certificate-authority"),
            ("insecure-skip-tls-verify: true", "token: t", "insecure-skip-tls-verify"),
        ] {
            let refusal = check(&kubeconfig(cluster, user)).err().unwrap();
            assert!(refusal.starts_with(&format!("it sets {named},")), "{refusal}");
        }
    }
}
