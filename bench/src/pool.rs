//! A pool of simulated machines, from nothing until all are Running with Nodes that take pods.

use anyhow::{Result, ensure};
use http::Method;
use kube::{Client, api::ListParams};
use serde_json::{Value, json};
use stockman_api::Kind;

use crate::{
    figures::Figures,
    floor,
    lab::{self, Lab, MACHINES, timed},
};

pub const POOL: &str = "large";
pub const NODES: &str = "/api/v1/nodes";
const TENTH: usize = MACHINES / 10;

/// With an empty pool. Both sides begin from here, with API servers that are warm.
pub async fn cluster() -> Result<(Lab, Client)> {
    let lab = Lab::new("pool").await?;
    lab.apply(Kind::Cluster, "pool", json!({ "site": "sim", "version": "1.34" }))?;
    lab.until_ready(Kind::Cluster, "pool", None).await?;
    add_pool(&lab, POOL).await?;
    Ok((lab, lab::client("pool").await?))
}

pub async fn add_pool(lab: &Lab, name: &str) -> Result<()> {
    lab.apply(Kind::NodePool, name, json!({ "replicas": 30, "machineType": "small" }))?;
    lab.until_ready(Kind::NodePool, name, None).await?;
    resize(lab, name, 0).await.map(drop)
}

pub async fn resize(lab: &Lab, pool: &str, replicas: usize) -> Result<f64> {
    timed(lab.change_pool(pool, json!({ "replicas": replicas }))).await
}

pub async fn tenth(figures: &mut Figures) -> Result<()> {
    figures.add("poolTenth", resize(&cluster().await?.0, POOL, TENTH).await?);
    Ok(())
}

pub async fn product(figures: &mut Figures) -> Result<()> {
    let (lab, cluster) = cluster().await?;
    let before = lab.requests().await?;
    let cpu = lab.cpu_seconds()?;
    figures.add("pool", resize(&lab, POOL, MACHINES).await?);
    figures.add("poolCpu", lab.cpu_seconds()? - cpu);
    figures.add("poolWrites", (lab.requests().await?.writes - before.writes) / MACHINES as f64);
    figures.add("poolMemory", lab.peak_mebibytes()?);
    ensure!(open_nodes(&cluster).await? == MACHINES, "the pool is Ready, and its Nodes are not");
    Ok(())
}

async fn open_nodes(cluster: &Client) -> Result<usize> {
    let listed = lab::get(cluster, NODES).await?;
    Ok(listed.matches("\"providerID\"").count() - listed.matches("\"taints\":[").count())
}

/// The object as text, without what the API server adds.
fn as_new(mut object: Value) -> String {
    let is_own = |name: &String| {
        !["uid", "managedFields", "creationTimestamp", "generation", "resourceVersion"]
            .contains(&name.as_str())
    };
    object["metadata"]
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|name, _| is_own(name)));
    object.to_string()
}

/// Copies of a Machine and a Node that the manager made. A provider ID follows from the Machine's
/// uid, and a status names the Node's, so that takes three writes to the store and one to the cluster.
pub async fn floor(figures: &mut Figures) -> Result<()> {
    let (lab, cluster) = cluster().await?;
    resize(&lab, POOL, 1).await?;
    lab.kill_manager().await?;
    let own = ListParams::default().labels(stockman_api::keys::POOL_LABEL);
    let mut machine = json!(lab.api(Kind::Machine).list(&own).await?.items[0]);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let name = text(&machine["metadata"]["name"]);
    let uid = text(&machine["metadata"]["uid"]);
    let mut node: Value =
        serde_json::from_str(&lab::get(&cluster, &format!("{NODES}/{name}")).await?)?;
    let node_uid = text(&node["metadata"]["uid"]);
    node["spec"] = json!({ "providerID": node["spec"]["providerID"] });
    let node = as_new(node);
    let running = as_new(machine.clone());
    machine["status"].take();
    // As the manager does, which spares the API server the tracking of fields from then on.
    let provisioned = as_new(machine.clone()).replacen(
        r#""namespace":"#,
        r#""managedFields":[{}],"namespace":"#,
        1,
    );
    machine["spec"]["providerID"].take();
    machine["metadata"]["annotations"].take();
    let new = as_new(machine);
    let machines = lab.machines_path();

    let make = async |index: usize| {
        let own = format!("floor-{index}");
        let made =
            floor::store(&lab.store, Method::POST, &machines, new.replace(&name, &own)).await?;
        let fill = |model: &str| model.replace(&name, &own).replace(&uid, &made.uid);
        let at = |body: String, stored: &floor::Stored| {
            let version =
                format!(r#""resourceVersion":"{}","namespace":"#, stored.resource_version);
            body.replacen(r#""namespace":"#, &version, 1)
        };
        let path = format!("{machines}/{own}");
        let updated =
            floor::store(&lab.store, Method::PUT, &path, at(fill(&provisioned), &made)).await?;
        let joined = floor::store(&cluster, Method::POST, NODES, fill(&node)).await?;
        let status = at(fill(&running).replace(&node_uid, &joined.uid), &updated);
        floor::send(&lab.store, Method::PUT, &format!("{path}/status"), status).await.map(drop)
    };
    figures.add("poolFloor", timed(async { floor::each(MACHINES, make).await.map(drop) }).await?);
    ensure!(open_nodes(&cluster).await? == MACHINES + 1, "not every Node takes pods");
    Ok(())
}
