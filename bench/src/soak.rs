//! Resizes, rollouts and repairs, over and over, to see whether the manager keeps anything it should not.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::{
    Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
    core::Request,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::json;
use stockman_api::{Kind, keys};
use tokio::time::sleep;

use crate::{
    figures::Figures,
    lab::{self, Lab},
    pool::{self, NODES, POOL, resize},
};

/// Each metric, with the names of its early and its late figure.
const WATCHED: [(&str, [&str; 2]); 3] = [
    ("process_resident_memory_bytes", ["memoryEarly", "memoryLate"]),
    ("stockman_runtime_tasks", ["tasksEarly", "tasksLate"]),
    ("process_open_fds", ["filesEarly", "filesLate"]),
];

pub async fn run(figures: &mut Figures, minutes: u64) -> Result<()> {
    let (lab, cluster) = pool::cluster().await?;
    let broken = json!({ "type": "Broken", "status": "True", "timeout": "1s" });
    let selector = json!({ "matchLabels": { keys::POOL_LABEL: POOL } });
    lab.apply(
        Kind::MachineHealthCheck,
        "broken",
        json!({ "selector": selector, "unhealthyConditions": [broken] }),
    )?;

    let began = Instant::now();
    let mut samples = Vec::new();
    while began.elapsed() < Duration::from_mins(minutes) {
        let freeze = async { if samples.len() == 2 { freeze_store().await } else { Ok(()) } };
        tokio::try_join!(resize(&lab, POOL, 100), freeze)?;
        resize(&lab, POOL, 30).await?;
        let machine_type = ["medium", "small"][samples.len() % 2];
        lab.change_pool(
            POOL,
            json!({ "machineType": machine_type, "rollout": { "maxSurge": 10 } }),
        )
        .await?;
        break_one(&lab, &cluster).await?;
        sleep(Duration::from_secs(10)).await;
        let text = lab.https.get(format!("{}/metrics", lab.url)).send().await?.text().await?;
        let sample = WATCHED.map(|(metric, _)| lab::sum(&text, metric, |_| true));
        eprintln!("  {:.0?}: bytes, tasks and files {sample:?}", began.elapsed());
        samples.push(sample);
    }
    // The first quarter is for caches and pools of connections to fill.
    let quarter = samples.len() / 4;
    ensure!(quarter > 0, "that was too short to compare anything");
    for (index, (_, names)) in WATCHED.into_iter().enumerate() {
        for (name, part) in names.into_iter().zip([quarter, samples.len() - quarter]) {
            let total: f64 = samples[part..][..quarter].iter().map(|sample| sample[index]).sum();
            figures.add(name, total / quarter as f64);
        }
    }
    Ok(())
}

/// For longer than the manager waits for an answer. Only this home's processes are in sight.
async fn freeze_store() -> Result<()> {
    let is_store =
        |words: Vec<String>| words.iter().any(|word| word == "--authorization-mode=RBAC");
    let mut all = procfs::process::all_processes()?.flatten();
    let store =
        all.find(|process| process.cmdline().is_ok_and(is_store)).context("no store runs")?;
    sleep(Duration::from_millis(300)).await;
    kill(Pid::from_raw(store.pid), Signal::SIGSTOP)?;
    sleep(Duration::from_secs(40)).await;
    Ok(kill(Pid::from_raw(store.pid), Signal::SIGCONT)?)
}

/// Until the health check has had it rebooted.
async fn break_one(lab: &Lab, cluster: &Client) -> Result<()> {
    let own = ListParams::default().labels(keys::POOL_LABEL);
    let name = lab.api(Kind::Machine).list(&own).await?.items[0].name_any();
    let broken =
        json!({ "type": "Broken", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z" });
    let patch = Patch::Strategic(json!({ "status": { "conditions": [broken] } }));
    let request =
        Request::new(NODES).patch_subresource("status", &name, &PatchParams::default(), &patch)?;
    cluster.request_text(request).await?;
    for _ in 0..120 {
        sleep(Duration::from_secs(1)).await;
        if !lab::get(cluster, &format!("{NODES}/{name}")).await?.contains("\"type\":\"Broken\"") {
            return lab.until_ready(Kind::NodePool, POOL, None).await;
        }
    }
    anyhow::bail!("{name} was not repaired")
}
