//! One tenant's resize, alone and while another floods its own API server and both gateways.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use http::Method;
use kube::{
    Client,
    api::{Patch, PatchParams},
    core::Request,
};
use serde_json::{Value, json};
use stockman_api::Kind;
use tokio::time::sleep;

use crate::{
    figures::Figures,
    floor::{self, WIDTH},
    lab::{self, Lab, timed},
    pool::NODES,
    tenant::Tenant,
};

const POOL: &str = "workers";
const STEP: u32 = 10;
const RESIZES: usize = 5;
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const OBJECTS: usize = 100;
/// The manager has by then answered or refused all that a flood left waiting.
const AFTERMATH: Duration = Duration::from_secs(16);

pub async fn run(figures: &mut Figures, rounds: u32) -> Result<()> {
    let mut lab = Lab::new("").await?;
    let noisy = Tenant::with_cluster(&mut lab, "noisy").await?;
    resize(&lab, &noisy, STEP).await?;
    let cluster = lab::client("noisy").await?;
    let fill = async |index| {
        floor::send(&cluster, Method::POST, CONFIG_MAPS, config_map(index, 0)).await.map(drop)
    };
    floor::each(OBJECTS, fill).await?;
    let nodes: Value = lab::get(&cluster, NODES).await?.parse()?;
    let node = nodes["items"][0]["metadata"]["name"].as_str().context("no Node")?.to_owned();
    let quiet = Tenant::with_cluster(&mut lab, "quiet").await?;
    resize(&lab, &quiet, 1 + STEP).await?;
    resize(&lab, &quiet, 1).await?;

    for _ in 0..rounds {
        sleep(AFTERMATH).await;
        measure(&lab, &quiet, figures, "resizeAlone").await?;
        let flood = Arc::new(Flood {
            tenant: noisy.clone(),
            location: format!("{}/v1/projects/noisy/locations/sim", lab.url),
            node: node.clone(),
            https: Lab::https()?,
            is_over: AtomicBool::default(),
            served_by_cluster: AtomicU32::default(),
            served_by_gateways: AtomicU32::default(),
        });
        // On a thread of its own, so that it does not delay the client that is being timed.
        let sending = flood.clone();
        let sending = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(sending.send())
        });
        let seconds = timed(async {
            sleep(Duration::from_secs(3)).await;
            measure(&lab, &quiet, figures, "resizeFlooded").await
        });
        let seconds = seconds.await;
        flood.is_over.store(true, Relaxed);
        sending.join().ok().context("the flood panicked")??;
        let seconds = seconds?;
        for (name, served) in [
            ("floodCluster", &flood.served_by_cluster),
            ("floodGateways", &flood.served_by_gateways),
        ] {
            ensure!(served.load(Relaxed) > 0, "{name}: none of its requests was served");
            figures.add(name, f64::from(served.load(Relaxed)) / seconds);
        }
    }
    Ok(())
}

async fn measure(
    lab: &Lab,
    tenant: &Tenant,
    figures: &mut Figures,
    name: &'static str,
) -> Result<()> {
    for _ in 0..RESIZES {
        figures.add(name, timed(resize(lab, tenant, 1 + STEP)).await?);
        resize(lab, tenant, 1).await?;
        sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

/// Through SECA, until the pool is Ready.
async fn resize(lab: &Lab, tenant: &Tenant, instances: u32) -> Result<()> {
    let template = json!({
        "skuRef": "skus/small", "subnetRef": "subnets/default", "zone": "a",
        "rootVolume": { "skuRef": "skus/standard", "sizeGB": 20 },
    });
    let spec = json!({ "instances": instances, "nodeTemplate": template });
    tenant.put(lab, &format!("{}/node-pools/{POOL}", tenant.cluster), spec).await?;
    let generation = lab.api(Kind::NodePool).get(POOL).await?.metadata.generation;
    lab.until_ready(Kind::NodePool, POOL, generation).await
}

fn config_map(index: usize, version: usize) -> String {
    let data = json!({ "version": version.to_string(), "filler": "x".repeat(4 << 10) });
    let metadata = json!({ "name": format!("flood-{index}") });
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data })
        .to_string()
}

struct Flood {
    tenant: Tenant,
    /// The URL of its location in the GKE On-Prem API.
    location: String,
    node: String,
    https: reqwest::Client,
    is_over: AtomicBool,
    served_by_cluster: AtomicU32,
    served_by_gateways: AtomicU32,
}

impl Flood {
    /// Each sender asks again as soon as it is answered, whatever the answer.
    async fn send(&self) -> Result<()> {
        let cluster = lab::client("noisy").await?;
        let to_cluster = async |sender| {
            for turn in sender.. {
                let is_served = self.ask_cluster(&cluster, sender, turn).await.is_ok();
                self.served_by_cluster.fetch_add(is_served.into(), Relaxed);
            }
        };
        let to_gateways = async |sender| {
            for turn in sender.. {
                let is_served = self.ask_gateway(sender % 2 == 0, turn).await.is_ok();
                self.served_by_gateways.fetch_add(is_served.into(), Relaxed);
            }
        };
        let until_over = async {
            while !self.is_over.load(Relaxed) {
                sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            _ = join_all((0..WIDTH).map(to_cluster)) => {}
            _ = join_all((0..2 * WIDTH).map(to_gateways)) => {}
            () = until_over => {}
        }
        Ok(())
    }

    /// A large list, a write, and a change of a Node, which the manager watches.
    async fn ask_cluster(&self, cluster: &Client, sender: usize, turn: usize) -> Result<String> {
        match turn % 3 {
            0 => lab::get(cluster, CONFIG_MAPS).await,
            1 => {
                let path = format!("{CONFIG_MAPS}/flood-{sender}");
                floor::send(cluster, Method::PUT, &path, config_map(sender, turn)).await
            }
            _ => {
                let labels = json!({ "flood": format!("{sender}-{turn}") });
                let patch = Patch::Merge(json!({ "metadata": { "labels": labels } }));
                let request =
                    Request::new(NODES).patch(&self.node, &PatchParams::default(), &patch)?;
                Ok(cluster.request_text(request).await?)
            }
        }
    }

    /// A read, a list and a write, each of which reaches the store.
    async fn ask_gateway(&self, is_seca: bool, turn: usize) -> Result<()> {
        let (Tenant { token, workspace, cluster }, location) = (&self.tenant, &self.location);
        let request = match (is_seca, turn % 3) {
            (true, 0) => self.https.get(cluster),
            (true, 1) => self.https.get(format!("{cluster}/node-pools")),
            (true, _) => self.https.put(workspace).json(&json!({ "spec": { "turn": turn } })),
            (false, 0) => self.https.get(format!("{location}/vmwareClusters")),
            (false, 1) => self.https.get(format!("{location}/operations")),
            (false, _) => {
                self.https.delete(format!("{location}/vmwareClusters/a?allowMissing=true"))
            }
        };
        let reply = request.bearer_auth(token).send().await?;
        let served = reply.error_for_status_ref().map(drop);
        // An unread reply would close its connection.
        reply.bytes().await?;
        Ok(served?)
    }
}
