//! `detach`, and `renew` for the years after it.

use std::{os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::json;
use stockman_api::{AccessRole, Cluster, Condition, Machine, NodePool, Object, Site, keys};
use stockman_disk as disk;
use stockman_pki::{ClusterCredentials, Files, Profile, YEAR};
use stockman_store::read_credentials;

use crate::{
    cli::Detach,
    session::{Location, Session},
    target,
    terminal::{confirm, say},
    wait::{self, Goal},
};

pub async fn detach(location: &Location, args: Detach) -> Result<()> {
    let session = Session::open(location).await?;
    let cluster = target::cluster(&session, &args.cluster).await?;
    let key = Object::from(cluster.clone()).key();
    let folder = std::path::absolute(&args.to)?;
    let mut machines = session.list::<Machine>().await?;
    let mut pools = session.list::<NodePool>().await?;
    machines.retain(|machine| machine.namespace() == cluster.namespace());
    pools.retain(|pool| pool.namespace() == cluster.namespace());
    ensure!(cluster.hibernation_stage().is_none(), "{key} is hibernated; wake it first");
    ensure!(!folder.exists(), "{} exists; name a new folder", folder.display());
    ensure!(
        session.home().is_none_or(|(home, _)| !folder.starts_with(home.dir())),
        "{} is inside the home; name a folder outside it",
        folder.display()
    );
    check(&session, &cluster, &machines)
        .await
        .with_context(|| format!("{key} cannot be detached"))?;

    say!(
        "Stockman will stop managing {key} and its {} machines, which keep running. This cannot be undone.",
        machines.len()
    )?;
    say!(
        "Nothing will scale, repair, upgrade or back it up, and {} will hold its only keys.",
        folder.display()
    )?;
    if !args.confirm.yes {
        confirm()?;
    }
    let credentials =
        read_credentials(&session.store, &cluster).await?.context("its credentials are gone")?;
    hand_over(&folder, &cluster, &credentials, &pools, &machines)?;
    // Only the Cluster that was checked, and whose keys were saved.
    let metadata = json!({ "resourceVersion": cluster.resource_version(), "annotations": { keys::DETACH: cluster.uid() } });
    let asked = target::merge(&session, &key, json!({ "metadata": metadata })).await;
    asked.with_context(|| {
        format!("{} is kept; see `stockman status`, and try again with another", folder.display())
    })?;
    wait::until(&session, Goal::Gone, std::slice::from_ref(&key), args.wait_limit).await?;
    Ok(say!(
        "{key} is detached. Renew each machine's certificates within a year, with `stockman renew` on it."
    )?)
}

async fn check(session: &Session, cluster: &Cluster, machines: &[Machine]) -> Result<()> {
    ensure!(!cluster.is_external(), "someone else runs its control plane, and holds its keys");
    ensure!(!cluster.is_detaching(), "that has begun already, and the manager will finish it");
    let status = cluster.status.clone().unwrap_or_default();
    let is_ready = status.conditions.holds(Condition::READY)
        && status.observed_generation == cluster.metadata.generation;
    ensure!(
        is_ready && cluster.metadata.deletion_timestamp.is_none(),
        "it is not Ready, or is being deleted; see `stockman why cluster/{}`",
        cluster.name_any()
    );
    let sites = session.list::<Site>().await?;
    for machine in machines {
        let is_ready =
            machine.status.as_ref().is_some_and(|status| status.conditions.holds(Condition::READY));
        ensure!(
            is_ready,
            "a machine is not ready; see `stockman why machine/{}`",
            machine.name_any()
        );
        let site = machine
            .resolved_spec()
            .and_then(|spec| sites.iter().find(|site| site.name_any() == spec.site));
        match site.map(Site::capabilities) {
            Some(provider) if provider.is_simulated => {
                anyhow::bail!("its simulated nodes exist only while the manager plays them")
            }
            Some(provider) if !provider.is_remote => {
                let (home, settings) = session.require_home()?;
                let host = home.host(settings);
                let outside = host.detached().dir;
                let disk = |path: &Path| fs_err::metadata(path).map(|metadata| metadata.dev());
                let is_same_disk = disk(&host.dir)? == disk(outside.parent().unwrap_or(&outside))?;
                ensure!(
                    is_same_disk,
                    "its machines would move to {}, which is on another file system",
                    outside.display()
                );
            }
            _ => {}
        }
    }
    Ok(())
}

fn hand_over(
    folder: &Path,
    cluster: &Cluster,
    credentials: &ClusterCredentials,
    pools: &[NodePool],
    machines: &[Machine],
) -> Result<()> {
    disk::create_dir(folder, disk::PRIVATE)?;
    let files = credentials.to_files();
    disk::write_json(&folder.join("authorities.json"), &files)?;
    for (name, content) in files.iter().filter(|(name, _)| name.contains('.')) {
        disk::write(&folder.join("pki").join(name), content)?;
    }
    let admin = credentials
        .ca
        .issue(&Profile::client("owner").in_group(AccessRole::Admin.group()).lasting(YEAR))?;
    let server = cluster.endpoint().context("it has no endpoint")?.url();
    let roots = credentials.roots_for_clients(cluster.trusted_authority());
    let objects: Vec<_> =
        [json!(cluster)].into_iter().chain(pools.iter().map(|pool| json!(pool))).collect();
    let documents = [
        ("admin.conf", stockman_pki::kubeconfig::new(&cluster.name_any(), &server, &roots, &admin)),
        ("cluster.yaml", json!({ "apiVersion": "v1", "kind": "List", "items": objects })),
        ("machines.yaml", json!({ "apiVersion": "v1", "kind": "List", "items": machines })),
    ];
    for (name, mut document) in documents {
        for item in
            document.get_mut("items").and_then(|items| items.as_array_mut()).into_iter().flatten()
        {
            if let Some(metadata) = item["metadata"].as_object_mut() {
                metadata.remove("managedFields");
            }
        }
        disk::write(&folder.join(name), serde_saphyr::to_string(&document)?)?;
    }
    Ok(())
}

/// The keys come by standard input, so they never rest on the machine's disk.
pub fn renew() -> Result<()> {
    let wrong = "standard input is not the authorities.json that `detach` wrote";
    let files: Files = serde_json::from_reader(std::io::stdin()).ok().context(wrong)?;
    stockman_agent::renew(&ClusterCredentials::from_files(&files).context(wrong)?)?;
    Ok(say!(
        "This machine's certificates now last for a year. Its components take them up within a minute."
    )?)
}
