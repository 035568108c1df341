//! The manager's process: its store, its controllers and its HTTPS interface.

mod allocator;
pub mod embedded_store;
pub mod launch;
mod public;
mod remote;
pub mod store_revision;

use std::{
    net::Ipv4Addr,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::PathBuf,
    process::Command,
    sync::{Arc, OnceLock},
    time::Duration,
};
use stockman_api::TenantIssuer;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use stockman_controllers::{Controllers, Settings, StoredSites};
use stockman_disk as disk;
use stockman_providers::{Registry, first_sites};
use stockman_server::{Audience, Backend, Routes, StoreAccess, Tls, advertised, bind};
use stockman_state::ImageStore;
use stockman_store::{
    self as store, MachinesHome, ManagerAddress, Store,
    lease::{self, Candidate, LeadershipGuard},
};
use stockman_supervisor::logs;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use embedded_store::EmbeddedStore;
use public::Public;
use remote::Remote;
use store_revision::StoreRevision;

use crate::{
    cli::Serve,
    home::{Home, HomeSettings, StoreSettings, ensure_free},
    session::store_client,
};

/// What the flags open to other hosts.
struct Doors {
    public: Option<Public>,
    remote: Option<Remote>,
    operators_issuer: Option<TenantIssuer>,
}

/// `kubeconfig` is that of a cluster to use as the store.
pub async fn serve(home: &Home, kubeconfig: Option<PathBuf>, args: Serve) -> Result<()> {
    if args.detached {
        // This fails after a restart in place, when it leads its session already.
        nix::unistd::setsid().ok();
    }
    let kubeconfig = kubeconfig.map(fs_err::canonicalize).transpose()?;
    let doors = Doors {
        public: Public::open(args.public)?,
        remote: Remote::open(args.remote)?,
        operators_issuer: remote::operators_issuer(args.oidc)?,
    };
    let routes = watch::Sender::new(Routes::standby(false));
    if let Some(address) = args.monitoring.metrics_listen {
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        tokio::spawn(stockman_server::serve_monitoring(listener, routes.subscribe()));
    }
    let settings = match home.settings()? {
        Some(settings) => settings,
        None => {
            if let Some(kubeconfig) = &kubeconfig {
                store::ensure_usable(&store_client(kubeconfig).await?).await?;
            }
            home.create(HomeSettings::draft(&args.new_home, kubeconfig.clone(), &[]).await?)?
        }
    };
    settings.ensure_matches(&args.new_home)?;
    let same_store =
        |asked| matches!(&settings.store, StoreSettings::Kubeconfig(own) if *own == asked);
    ensure!(
        kubeconfig.is_none_or(same_store),
        "this home has another store; use a new --home for that one"
    );
    let running = || {
        format!("a manager is running in {} already; `stockman stop` ends it", home.dir().display())
    };
    let _only_manager = home.manager().claim()?.with_context(running)?;
    allocator::tune();
    raise_open_file_limit().context("cannot raise the limit of open files")?;

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut embedded = EmbeddedStore::new(home);
    let candidate = OnceLock::new();
    let ended = tokio::select! {
        ended = run(home, &settings, args.pod.as_deref(), doors, routes, &mut embedded, &candidate) => ended,
        _ = terminate.recv() => Ok(End::Stopped),
        _ = interrupt.recv() => Ok(End::Stopped),
    };
    if let Ok(End::Deposed) = ended {
        tracing::warn!("lost the Lease, so standing by");
        return Err(start_afresh());
    }
    match ended {
        Ok(End::Rotating) => tracing::info!("restarting, to rotate the manager's keys"),
        _ => tracing::info!("stopping; clusters keep running"),
    }
    if let Some(candidate) = candidate.get() {
        candidate.resign().await;
    }
    let stopped = embedded.stop().await;
    match ended? {
        End::Rotating => stopped.and_then(|()| Err(start_afresh())),
        End::Stopped | End::Deposed => stopped,
    }
}

/// This is the surest way to drop every step that is under way. It returns only if it fails.
fn start_afresh() -> anyhow::Error {
    let mut args = std::env::args_os();
    Command::new("/proc/self/exe").arg0(args.next().unwrap_or_default()).args(args).exec().into()
}

enum End {
    Stopped,
    Deposed,
    Rotating,
}

async fn run(
    home: &Home,
    settings: &HomeSettings,
    pod: Option<&str>,
    Doors { public, remote, operators_issuer }: Doors,
    routes: watch::Sender<Routes>,
    embedded: &mut EmbeddedStore,
    candidate: &OnceLock<Candidate>,
) -> Result<End> {
    ensure_free(settings.port, "wait for it to end")?;
    let on_loopback = bind(Ipv4Addr::LOCALHOST, settings.port)?;
    let (client, store, revision) = open_store(home, settings, pod, embedded).await?;
    lease::label_pod(&client, pod, false).await?;
    let settings = &home.share_machines(settings, &store.machines)?;
    let host = home.host(settings);
    let machines_side = host.address().addr();
    let agent_url = format!("https://{machines_side}:{}", settings.port);
    home.keep_spare_settings(settings)?;
    disk::write(&home.ca_file(), store.credentials.ca.certificate())?;
    copy_own_binary(&host.binary)?;

    let hosts =
        vec!["localhost".to_owned(), Ipv4Addr::LOCALHOST.to_string(), machines_side.to_string()];
    let listeners = [
        (on_loopback, Tls::for_people(&store.credentials, hosts.clone())?),
        (bind(machines_side, settings.port)?, Tls::own(&store.credentials, hosts)?),
    ];
    for (listener, tls) in listeners {
        tokio::spawn(stockman_server::serve(listener, tls, Audience::All, routes.subscribe()));
    }
    public.map(|public| public.serve(&store.credentials, routes.subscribe())).transpose()?;
    let (ports, remote_url) = (settings.store.ports(), remote.as_ref().map(|own| own.url.clone()));
    if let Some(remote) = remote {
        remote.serve(&store.credentials, ports.map(|own| own.api), routes.subscribe())?;
    }
    let store_access = ports.map(|ports| {
        let url = remote_url.clone().unwrap_or(ports.local_api());
        let ca = embedded.credentials()?.ca;
        anyhow::Ok(StoreAccess { ca, url, is_behind_manager: remote_url.is_some() })
    });
    let store_access = store_access.transpose()?;
    let address = ManagerAddress {
        // A kubeconfig of the embedded store that has the remote address reaches the manager there.
        url: remote_url.filter(|_| ports.is_none()).unwrap_or(settings.url()),
        ca: store.credentials.ca.certificate().to_owned(),
        store_is_embedded: ports.is_some(),
    };
    let log = home.manager_log();
    stockman_tasks::supervise("rotates the log", move || {
        let log = log.clone();
        async move {
            loop {
                tokio::time::sleep(Duration::from_secs(60)).await;
                logs::rotate(&log);
            }
        }
    });

    let for_rotation = client.clone();
    let rotation = store::rotation::asked_beyond(&for_rotation, store.credentials.generation);
    let mut rotation = std::pin::pin!(rotation);
    let fleet_settings = match settings.store {
        StoreSettings::Embedded(ports) => {
            let mut recorded = settings.clone();
            recorded.machines = Some(home.machines_dir(settings));
            let embedded = Some(embedded.for_backups(ports, serde_json::json!(recorded))?);
            Settings { embedded, ..fleet_settings(&client, home, settings, agent_url, revision)? }
        }
        StoreSettings::Kubeconfig(_) => {
            let identity = format!("{}-{}", settings.id, settings.port);
            let entered =
                Candidate::enter(client.clone(), identity, settings.url(), &agent_url).await?;
            let leadership = tokio::select! {
                won = stand_by(candidate.get_or_init(|| entered), &routes) => won,
                _ = &mut rotation => return Ok(End::Rotating),
            };
            lease::label_pod(&client, pod, true).await?;
            Settings { leadership, ..fleet_settings(&client, home, settings, agent_url, revision)? }
        }
    };
    let for_address = client.clone();
    // A store that takes no write must not keep the manager from starting, which is what mends it.
    tokio::spawn(async move {
        while store::publish(&for_address, &address).await.is_err() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    });
    let for_labels = client.clone();
    stockman_tasks::supervise("labels of empty kinds", move || {
        store::follow_empty_kinds(for_labels.clone())
    });
    let lead = async {
        let images = fleet_settings.images.clone();
        let programs = fleet_settings.held.clone();
        let agent = fleet_settings.agent;
        let Controllers { state, view, operations, commands } =
            stockman_controllers::start(client, store, fleet_settings).await;
        let backend = Backend {
            view: view.clone(),
            operations,
            commands,
            images,
            programs,
            agent,
            store_access,
            operators_issuer,
        };
        routes.send(Routes::new(backend, home.path("logs/audit"))).ok();
        let served = routes.subscribe();
        let listen = move || advertised::follow(view.clone(), served.clone());
        stockman_tasks::supervise_essential("listens for clouds' machines", listen);
        tracing::info!("serving at {}", settings.url());
        let Some(candidate) = candidate.get() else { return std::future::pending().await };
        loop {
            candidate.agent_urls().await.map(|urls| state.set_managers(urls)).ok();
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    };
    let deposed = async {
        match candidate.get() {
            Some(candidate) => candidate.hold().await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        never = lead => never,
        () = deposed => Ok(End::Deposed),
        generation = rotation => {
            // The next start would do this too, and would have to start the store twice for it.
            if let StoreSettings::Embedded(_) = settings.store {
                embedded.rotate_to(generation)?;
            }
            Ok(End::Rotating)
        }
    }
}

async fn open_store(
    home: &Home,
    settings: &HomeSettings,
    pod: Option<&str>,
    embedded: &mut EmbeddedStore,
) -> Result<(kube::Client, Store, StoreRevision)> {
    let ports = settings.store.ports();
    let revision = store_revision::start(home, embedded, ports).await?;
    let kubeconfig = home.managers_kubeconfig(settings);
    let mut client = store_client(&kubeconfig).await?;
    if let Some(ports) = ports {
        embedded.begin_epoch_if_restored(&client).await?;
        // The store's own keys go first, so that whoever has the old ones cannot read the rest.
        if embedded.rotate_to(store::rotation::wanted(&client).await?)? {
            embedded.start(ports).await?;
            client = store_client(&kubeconfig).await?;
        }
        embedded.rewrite_secrets_if_rotated(&client).await?;
    }
    let own = MachinesHome {
        id: settings.id.clone(),
        network: settings.network,
        dir: home.machines_dir(settings),
    };
    // Their machines would end with the pod.
    let sites = |network| if pod.is_some() { Vec::new() } else { first_sites(network) };
    let store = store::open(&client, own, sites).await?;
    if let Some(ports) = ports {
        store::access::install_roles(&client).await?;
        embedded.collect_garbage(ports)?;
    }
    Ok((client, store, revision))
}

/// A manager that has to wait for the Lease counts as ready, since another is acting.
async fn stand_by(candidate: &Candidate, routes: &watch::Sender<Routes>) -> LeadershipGuard {
    let mut won = std::pin::pin!(candidate.win());
    if let Ok(leadership) = tokio::time::timeout(Duration::from_secs(1), &mut won).await {
        return leadership;
    }
    tracing::info!("another manager has the Lease, so standing by");
    routes.send(Routes::standby(true)).ok();
    won.await
}

/// Only for the leader, since the providers read their machines as they are opened.
fn fleet_settings(
    client: &kube::Client,
    home: &Home,
    settings: &HomeSettings,
    agent_url: String,
    store: StoreRevision,
) -> Result<Settings> {
    let (host, machines, scratch) =
        (home.host(settings), home.machines_dir(settings), home.path("scratch"));
    disk::remove(&scratch)?;
    disk::create_dir(&scratch, disk::PRIVATE)?;
    Ok(Settings {
        home_id: settings.id.clone(),
        agent_url,
        agent: home.held.hold_file(&host.binary)?,
        held: home.held.clone(),
        store_programs: store.programs.values().map(|file| file.sha256).collect(),
        store_rejection: store.rejection,
        leadership: LeadershipGuard::default(),
        embedded: None,
        scratch,
        home_backups: home.backups_dir(settings),
        network: settings.network,
        catalogue_file: home.catalogue_file(),
        cache: home.cache.clone(),
        images: Arc::new(ImageStore::new(machines.join("images"))),
        providers: Registry::open(stockman_providers::Context {
            store: Arc::new(StoredSites(client.clone())),
            host,
            machines_dir: machines,
        })?,
    })
}

/// Each agent holds a connection, and a shell's usual soft limit is 1,024.
fn raise_open_file_limit() -> nix::Result<()> {
    // Machines inherit the limit, and some programs take long to start under a far higher one.
    const ENOUGH: u64 = 1 << 20;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(ENOUGH)), hard)
}

/// Machines boot from this copy, so they do not depend on where the binary was run from.
fn copy_own_binary(copy: &std::path::Path) -> Result<()> {
    let own = fs_err::metadata("/proc/self/exe")?;
    if copy.metadata().is_ok_and(|old| {
        old.len() == own.len() && old.mtime() == own.mtime() && old.mtime_nsec() == own.mtime_nsec()
    }) {
        return Ok(());
    }
    let draft = disk::draft(copy.parent().unwrap_or(copy))?;
    fs_err::copy("/proc/self/exe", draft.path())?;
    draft.as_file().set_modified(own.modified()?)?;
    Ok(disk::keep(draft, copy)?)
}
