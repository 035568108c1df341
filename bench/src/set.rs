//! A MachineSet of another controller's Machines, which therefore need one write each way.

use anyhow::{Result, ensure};
use http::Method;
use kube::api::ListParams;
use serde_json::json;
use stockman_api::Kind;

use crate::{
    figures::Figures,
    floor,
    lab::{Lab, MACHINES, timed},
};

const SET: &str = "set";

pub async fn run(figures: &mut Figures, rounds: u32) -> Result<()> {
    let mut lab = Lab::new("set").await?;
    let labels = json!({ "set": SET });
    let value = json!({ "apiVersion": "example.com/v1", "kind": "Other" });
    let template =
        json!({ "metadata": { "labels": labels }, "spec": { "providerSpec": { "value": value } } });
    let spec =
        json!({ "replicas": 0, "selector": { "matchLabels": labels }, "template": template });
    lab.apply(Kind::MachineSet, SET, spec)?;
    // The API server is slower with its first requests, and holds some for a while.
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    resize(&lab, 500).await?;
    let mut model =
        lab.api(Kind::Machine).list(&ListParams::default().limit(1)).await?.items.remove(0);
    let owner_references = model.metadata.owner_references;
    let labels = model.metadata.labels;
    let name = Some("NAME".to_owned());
    model.metadata = kube::api::ObjectMeta { name, owner_references, labels, ..Default::default() };
    resize(&lab, 0).await?;

    let model = serde_json::to_string(&model)?;
    let path = lab.machines_path();
    for _ in 0..rounds {
        lab.kill_manager().await?;
        let store = lab.store.clone();
        let create = async |index| {
            let body = model.replace("NAME", &format!("set-{index}"));
            floor::send(&store, Method::POST, &path, body).await.map(drop)
        };
        let delete = async |index| {
            let path = format!("{path}/set-{index}");
            floor::send(&store, Method::DELETE, &path, String::new()).await.map(drop)
        };
        figures.add(
            "setUpFloor",
            timed(async { floor::each(MACHINES, create).await.map(drop) }).await?,
        );
        figures.add(
            "setDownFloor",
            timed(async { floor::each(MACHINES, delete).await.map(drop) }).await?,
        );

        lab.restart(Kind::MachineSet, SET, 1).await?;
        let before = lab.requests().await?;
        settle(&lab, 0).await?;
        figures.add("setUp", resize(&lab, MACHINES).await?);
        figures.add("setDown", resize(&lab, 0).await?);
        figures.add("setThrottled", lab.requests().await?.throttled - before.throttled);
    }

    resize(&lab, MACHINES).await?;
    for round in 1..=rounds as usize {
        lab.kill_manager().await?;
        figures.add("setList", timed(floor::list(&lab.store, &path)).await?);
        figures.add("setRestart", lab.restart(Kind::MachineSet, SET, MACHINES + round).await?);
    }
    Ok(())
}

/// Until a manager that has just started is like one that has long run.
async fn settle(lab: &Lab, replicas: usize) -> Result<()> {
    resize(lab, replicas).await?;
    tokio::time::sleep(std::time::Duration::from_secs(11)).await;
    Ok(())
}

async fn resize(lab: &Lab, replicas: usize) -> Result<f64> {
    let seconds = timed(async {
        let generation = lab.edit(Kind::MachineSet, SET, json!({ "replicas": replicas })).await?;
        lab.until((Kind::MachineSet, SET, generation), |status| status["replicas"] == replicas)
            .await
    });
    let seconds = seconds.await?;
    let found = lab.api(Kind::Machine).list_metadata(&ListParams::default()).await?.items.len();
    ensure!(found == replicas, "the set says {replicas}, and the store holds {found}");
    Ok(seconds)
}
