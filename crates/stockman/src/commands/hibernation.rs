//! `hibernate` and `wake`.

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use stockman_api::{Object, Site, keys, validation};

use crate::{
    cli::Hibernation,
    session::{Location, Session},
    target,
    terminal::say,
    wait::{self, Goal},
};

pub async fn hibernate(location: &Location, args: Hibernation) -> Result<()> {
    let session = Session::open(location).await?;
    let mut cluster = target::cluster(&session, &args.cluster).await?;
    let key = Object::from(cluster.clone()).key();
    cluster.spec.hibernation.hibernated = true;
    let sites = session.list::<Site>().await?.into_iter().map(|site| (site.name_any(), site));
    validation::cluster(&cluster, &sites.collect(), &session.releases().await?)
        .with_context(|| key.to_string())?;
    target::merge(&session, &key, json!({ "spec": { "hibernation": { "hibernated": true } } }))
        .await?;
    say!("{key} goes into hibernation")?;
    if args.wait {
        wait::until(&session, Goal::Asleep, &[key], args.wait_limit).await?;
    }
    Ok(())
}

pub async fn wake(location: &Location, args: Hibernation) -> Result<()> {
    let session = Session::open(location).await?;
    let mut cluster = target::cluster(&session, &args.cluster).await?;
    let key = Object::from(cluster.clone()).key();
    // This is `false` if its template says otherwise, and else nothing.
    cluster.spec.hibernation.hibernated = false;
    let hibernated = cluster.written_spec()["hibernation"]["hibernated"].take();
    let patch = json!({
        "metadata": { "annotations": { keys::WOKEN: Timestamp::now() } },
        "spec": { "hibernation": { "hibernated": hibernated } },
    });
    target::merge(&session, &key, patch).await?;
    say!("{key} wakes")?;
    if args.wait {
        wait::until(&session, Goal::Awake, std::slice::from_ref(&key), args.wait_limit).await?;
        wait::for_cluster(&session, key, args.wait_limit).await?;
    }
    Ok(())
}
