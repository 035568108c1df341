//! `image load`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use stockman_server::images::{IMAGES, ImportProgress, MAX_IMAGE_BYTES};
use stockman_state::LoadedImage;

use crate::{
    cli::{ImageLoad, OneCluster},
    progress::Progress,
    session::{Location, Session},
    target,
    terminal::say,
};

pub async fn load(location: &Location, args: ImageLoad) -> Result<()> {
    let file = args.archive.display().to_string();
    let archive = fs_err::File::open(&args.archive)?;
    ensure!(
        archive.metadata()?.len() <= MAX_IMAGE_BYTES,
        "{file}: it is larger than {} GiB",
        MAX_IMAGE_BYTES >> 30
    );
    stockman_artifacts::image_names(&args.archive).with_context(|| file.clone())?;
    let session = Session::open(location).await?;
    let cluster =
        target::cluster(&session, &OneCluster { name: args.cluster, namespace: args.namespace })
            .await?;
    let path = format!("{IMAGES}/{}", cluster.namespace().unwrap_or_default());
    let operator = session.operator().await?;
    let mut display = Progress::new();
    let started = Instant::now();

    display.show(&file, "uploading");
    let archive = tokio::fs::File::from_std(archive.into());
    let loaded: LoadedImage =
        operator.upload(&path, archive).await.with_context(|| file.clone())?;
    let nodes = loop {
        let progress: ImportProgress =
            operator.get(&format!("{path}/{}", loaded.archive.sha256), &()).await?;
        if let Some((node, error)) = progress.failed.first_key_value() {
            operator.delete(&format!("{path}/{}", loaded.archive.sha256)).await?;
            bail!("{file}: {node} cannot import it, so it was withdrawn: {error}");
        }
        let Some(next) = progress.pending.first() else { break progress.done.len() };
        ensure!(
            started.elapsed() < args.wait_limit.timeout.unsigned_abs(),
            "{next} has not imported {file} yet, and will when it can"
        );
        display.show(&file, &format!("importing on {}", progress.pending.join(", ")));
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    drop(display);
    let nodes = if nodes == 1 { "1 node".to_owned() } else { format!("{nodes} nodes") };
    Ok(loaded
        .names
        .iter()
        .try_for_each(|name| say!("{name} loaded on {nodes}; new nodes get it too"))?)
}
