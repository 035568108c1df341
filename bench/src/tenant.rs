//! A tenant with default settings and one cluster on `sim`, which it orders through SECA.

use anyhow::{Context, Result};
use kube::{ResourceExt, api::ListParams};
use serde_json::{Value, json};
use stockman_api::{Kind, keys};

use crate::lab::{Lab, stockman};

#[derive(Clone)]
pub struct Tenant {
    pub token: String,
    /// These two are URLs.
    pub workspace: String,
    pub cluster: String,
}

impl Tenant {
    /// Its workspace and its cluster have its name. The lab moves to that cluster's namespace.
    pub async fn with_cluster(lab: &mut Lab, name: &str) -> Result<Self> {
        let base = format!("{}/regions/sim/providers", lab.url);
        let place = format!("tenants/{name}/workspaces/{name}");
        let tenant = Self {
            token: stockman(&format!("token create --tenant {name}"), "")?.trim().to_owned(),
            workspace: format!("{base}/seca.workspace/v1/{place}"),
            cluster: format!("{base}/seca.kubernetes/v1beta1/{place}/clusters/{name}"),
        };
        tenant.put(lab, &tenant.workspace, json!({})).await?;
        let sku = json!({ "skuRef": { "resource": "skus/k8s-1.34-shared" } });
        tenant.put(lab, &tenant.cluster, sku).await?;
        let own = ListParams::default().labels(&format!("{}={name}", keys::TENANT_LABEL));
        let listed = stockman_store::store_api(&lab.store, Kind::Cluster, None).list(&own).await?;
        lab.namespace =
            listed.items.first().and_then(ResourceExt::namespace).context("no cluster")?;
        lab.until_ready(Kind::Cluster, name, None).await?;
        Ok(tenant)
    }

    pub async fn put(&self, lab: &Lab, url: &str, spec: Value) -> Result<()> {
        let request = lab.https.put(url).bearer_auth(&self.token).json(&json!({ "spec": spec }));
        request.send().await?.error_for_status()?;
        Ok(())
    }
}
