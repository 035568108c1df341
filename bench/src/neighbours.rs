//! Life beside a pool of 5,000: a small pool's resize, rest, a tenant's reads, and restarts.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use stockman_api::Kind;
use tokio::time::sleep;

use crate::{
    figures::Figures,
    floor,
    lab::{self, Lab, MACHINES, stockman, timed},
    pool::{self, NODES, POOL, resize},
    tenant::Tenant,
};

const SMALL: &str = "small";
const STEP: usize = 10;
const READS: usize = 4_000;
/// Every simulated Node renews its lease once in this time.
const REST: Duration = Duration::from_secs(200);

pub async fn run(figures: &mut Figures, rounds: u32) -> Result<()> {
    let mut lab = Lab::new("").await?;
    let url = Tenant::with_cluster(&mut lab, "bench").await?.cluster;
    lab.edit(Kind::Tenant, "bench", json!({ "requestsPerSecond": 100_000 })).await?;
    pool::add_pool(&lab, POOL).await?;
    pool::add_pool(&lab, SMALL).await?;

    resize_small(&lab, figures, "smallAlone", Duration::from_secs(1)).await?;
    let meanwhile = resize_small(&lab, figures, "smallBeside", Duration::from_secs(8));
    let (grown, resized) = tokio::join!(resize(&lab, POOL, MACHINES), async {
        meanwhile.await?;
        anyhow::Ok(lab.api(Kind::NodePool).get(POOL).await?.data["status"]["readyReplicas"].clone())
    });
    anyhow::ensure!(grown.and(resized)? != MACHINES, "the large pool was done first");

    sleep(Duration::from_secs(2)).await;
    let before = lab.requests().await?;
    let cpu = lab.cpu_seconds()?;
    sleep(REST).await;
    figures.add("restCpu", (lab.cpu_seconds()? - cpu) / REST.as_secs_f64() * 100.0);
    figures.add("restWrites", lab.requests().await?.writes - before.writes);
    figures.add("restMemory", lab.peak_mebibytes()?);

    reads(&lab, figures, &url, rounds).await?;
    let cluster = lab::client("bench").await?;
    for round in 1..=rounds as usize {
        lab.kill_manager().await?;
        let machines = lab.machines_path();
        let nodes = floor::list(&cluster, NODES);
        let both = async { tokio::try_join!(floor::list(&lab.store, &machines), nodes).map(drop) };
        figures.add("poolList", timed(both).await?);
        figures.add("poolRestart", lab.restart(Kind::NodePool, POOL, MACHINES + round).await?);
        lab.until_ready(Kind::NodePool, POOL, None).await?;
    }
    Ok(())
}

/// From nothing to ten machines, five times.
async fn resize_small(
    lab: &Lab,
    figures: &mut Figures,
    name: &'static str,
    pause: Duration,
) -> Result<()> {
    for _ in 0..5 {
        sleep(pause / 2).await;
        figures.add(name, resize(lab, SMALL, STEP).await?);
        sleep(pause / 2).await;
        resize(lab, SMALL, 0).await?;
    }
    Ok(())
}

async fn reads(lab: &Lab, figures: &mut Figures, url: &str, rounds: u32) -> Result<()> {
    let token = stockman("token create --tenant bench --role viewer", "")?;
    let path = format!("{}/bench", lab.api(Kind::Cluster).resource_url());
    let direct = async |_| timed(async { lab::get(&lab.store, &path).await.map(drop) }).await;
    let through = async |_| {
        let reply = lab.https.get(url).bearer_auth(token.trim()).send();
        timed(async { Ok(reply.await?.error_for_status()?.text().await.map(drop)?) }).await
    };
    let slowest = |mut all: Vec<f64>| {
        all.sort_by(f64::total_cmp);
        all[all.len() * 99 / 100]
    };
    // Each opens its connections first.
    floor::each(READS / 4, &direct).await?;
    floor::each(READS / 4, &through).await?;
    for _ in 0..rounds {
        figures.add("readStore", slowest(floor::each(READS, &direct).await?));
        figures.add("readGateway", slowest(floor::each(READS, &through).await?));
    }
    Ok(())
}
