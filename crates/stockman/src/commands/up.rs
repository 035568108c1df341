//! `up`: from nothing, or from wherever the last try ended, to ready clusters.

use std::collections::BTreeSet;

use anyhow::Result;
use kube::ResourceExt;
use stockman_api::{Cidr, Cluster, Kind, NodePool, Object, ObjectKey, ScopeKey};
use stockman_artifacts::Catalogue;
use stockman_disk as disk;

use super::up_provider::Provider;
use crate::{
    cli::{NewHome, Up},
    home::{Home, HomeSettings},
    manager::launch,
    manifests::{Known, Manifests, Origins},
    progress,
    session::Session,
    sudo,
    terminal::say,
    wait::{self, Goal},
};

pub async fn up(home: &Home, args: Up) -> Result<()> {
    let catalogue = home.catalogue()?;
    let provider = Provider::chosen(&args)?;
    let wants_demo = args.files.is_empty() && !args.empty;
    let demo = async || Manifests::demo(&args.provider, home.newest_release().await?);
    let mut manifests = Manifests::read(&args.files, args.recursion)?;
    let stored = home.settings()?;
    let is_new = stored.is_none();
    if wants_demo && is_new {
        manifests = demo().await?;
    }
    let settings = match stored {
        Some(settings) => settings,
        None => dry_run(home, &catalogue, &args.new_home, &provider, manifests.clone()).await?,
    };
    settings.ensure_matches(&args.new_home)?;
    start_manager(home, &catalogue, &settings).await?;

    let session = Session::at_home(home).await?;
    provider.ensure_site(&session, args.wait_limit).await?;
    let mut known = Known::read(&session).await?;
    // Applying the demo again would undo a resize.
    if wants_demo && !is_new && known.clusters.is_empty() {
        manifests = demo().await?;
    }
    manifests.offer_only_what_can_be_had(home.obtainable_releases(), &mut known).await?;
    manifests.place(None, &mut known)?;
    manifests.note_origins(&Origins::of(&args.files, args.recursion, None)?);
    for release in manifests.check(&known)? {
        progress::fetch(home, &catalogue, release).await?;
    }
    manifests.render_addons(&session, &known).await?;
    manifests.send(&session.store).await?;

    let touched: BTreeSet<ScopeKey> = manifests.keys().into_iter().map(|key| key.scope).collect();
    let clusters = session.list::<Cluster>().await?.into_iter().map(Object::from);
    let pools = session.list::<NodePool>().await?.into_iter().map(Object::from);
    let live = clusters.chain(pools).filter(|object| object.meta().deletion_timestamp.is_none());
    let mut keys: Vec<ObjectKey> = live.map(|object| object.key()).collect();
    let with_cluster: Vec<ScopeKey> =
        keys.iter().filter(|key| key.kind == Kind::Cluster).map(|key| key.scope.clone()).collect();
    keys.retain(|key| {
        with_cluster.contains(&key.scope) && (touched.is_empty() || touched.contains(&key.scope))
    });
    wait::until(&session, Goal::Ready, &keys, args.wait_limit).await?;
    summarise(home, &session, &keys).await
}

/// For a new home, all that can be found wrong or can fail to download does so before it is made.
async fn dry_run(
    home: &Home,
    catalogue: &Catalogue,
    asked: &NewHome,
    provider: &Provider<'_>,
    mut manifests: Manifests,
) -> Result<HomeSettings> {
    // The home's range is to avoid the clusters', so they are first placed beside one that none uses.
    let first = |network| {
        let sites =
            stockman_providers::first_sites(network).into_iter().chain(provider.trial_site());
        Known::new(sites.collect(), catalogue.releases())
    };
    let mut trial = manifests.clone();
    trial.place(None, &mut first(asked.network.unwrap_or("240.0.0.0/20".parse()?)))?;
    let networks = trial.clusters().map(|cluster| &cluster.spec.network);
    let in_use: Vec<Cidr> = networks
        .flat_map(|network| network.pods.iter().chain(&network.services))
        .filter_map(|range| range.ipv4())
        .collect();
    let draft = HomeSettings::draft(asked, None, &in_use).await?;
    let mut known = first(draft.network);
    manifests.offer_only_what_can_be_had(home.obtainable_releases(), &mut known).await?;
    manifests.place(None, &mut known)?;
    for release in manifests.check(&known)? {
        progress::fetch(home, catalogue, release).await?;
    }
    Ok(draft)
}

pub async fn start_manager(
    home: &Home,
    catalogue: &Catalogue,
    settings: &HomeSettings,
) -> Result<()> {
    if home.manager().holder()?.is_some() {
        return launch::start(home, settings).await;
    }
    let asked = NewHome { port: Some(settings.port), network: Some(settings.network) };
    if sudo::is_root() {
        return launch::launch(home, &asked).await;
    }
    // As the user: the download then uses their proxy settings, and the folders are theirs.
    progress::fetch(home, catalogue, Catalogue::STORE_RELEASE).await?;
    disk::create_dir(home.dir(), disk::PRIVATE)?;
    let args = [
        "launch".to_owned(),
        format!("--port={}", settings.port),
        format!("--network={}", settings.network),
    ];
    sudo::run(home, "running real nodes", &args)
}

async fn summarise(home: &Home, session: &Session, keys: &[ObjectKey]) -> Result<()> {
    let mut clusters: Vec<Cluster> = session.list().await?;
    clusters.retain(|cluster| keys.iter().any(|key| key.scope == ScopeKey::of(&cluster.metadata)));
    let pools: Vec<NodePool> = session.list().await?;
    for cluster in &clusters {
        // A pool's status can land a moment before its cluster's.
        let its_pools = pools.iter().filter(|pool| pool.namespace() == cluster.namespace());
        let ready: u32 =
            its_pools.filter_map(|pool| Some(pool.status.as_ref()?.ready_replicas)).sum();
        let status = cluster.status.clone().unwrap_or_default();
        let version =
            status.foundation.map(|foundation| foundation.version.to_string()).unwrap_or_default();
        let name = cluster.name_any();
        let endpoint = status.endpoint.unwrap_or("its own endpoint".to_owned());
        say!(
            "Cluster {name} is up: Kubernetes {version} at {endpoint}, {} of {} nodes Ready.",
            status.ready_nodes.max(ready),
            status.nodes.max(ready)
        )?;
    }
    let Some(name) =
        clusters.iter().find(|cluster| !cluster.is_external()).map(ResourceExt::name_any)
    else {
        return Ok(say!("The manager is up at {}.", session.require_home()?.1.url())?);
    };
    let on_path = |program: &str| {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .any(|dir| dir.join(program).exists())
    };
    let spell = |program: &str, path: std::path::PathBuf| match on_path(program) {
        true => Ok(program.to_owned()),
        false => shlex::try_quote(&path.to_string_lossy()).map(String::from),
    };
    let mut stockman = spell("stockman", std::env::current_exe()?)?;
    if Home::locate(std::env::var_os("STOCKMAN_HOME").map(Into::into), None)
        .is_ok_and(|usual| usual.dir() != home.dir())
    {
        stockman =
            format!("{stockman} --home {}", shlex::try_quote(&home.dir().to_string_lossy())?);
    }
    say!("\n  {stockman} kubeconfig {name} > {name}.conf")?;
    Ok(say!(
        "  {} --kubeconfig {name}.conf get nodes",
        spell("kubectl", home.programs().join("kubectl"))?
    )?)
}
