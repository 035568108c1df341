//! The manager's process: its store, its controllers and its HTTPS interface.

pub mod embedded_store;
pub mod launch;
pub mod sites;

use std::{
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::MetadataExt,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::{Api, api::ListParams};
use nix::sys::socket::{setsockopt, sockopt::IpFreebind};
use stockman_api::Site;
use stockman_controllers::{Fleet, ImageStore, Providers, Settings, store};
use stockman_disk as disk;
use stockman_node::supervisor::logs;
use stockman_providers::{local::Local, sim::Sim};
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
};

use embedded_store::EmbeddedStore;

use crate::{
    cli::Serve,
    home::{Home, HomeSettings, StoreSettings, ensure_free},
    progress,
    session::store_client,
};

pub async fn serve(home: &Home, args: Serve) -> Result<()> {
    if args.detached {
        nix::unistd::setsid()?;
    }
    let kubeconfig = args.kubeconfig.map(fs_err::canonicalize).transpose()?;
    let settings = match home.settings()? {
        Some(settings) => settings,
        None => {
            if let Some(kubeconfig) = &kubeconfig {
                ensure_unclaimed(&store_client(kubeconfig).await?, None).await?;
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

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut embedded = EmbeddedStore::new(home);
    let result = tokio::select! {
        failed = run(home, &settings, &mut embedded) => failed,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    tracing::info!("stopping; clusters keep running");
    result.and(embedded.stop().await)
}

async fn run(home: &Home, settings: &HomeSettings, embedded: &mut EmbeddedStore) -> Result<()> {
    let host = home.host(settings);
    let machines_side = host.address().addr();
    ensure_free(settings.port, "wait for it to end")?;
    let listeners =
        [listen(Ipv4Addr::LOCALHOST, settings.port)?, listen(machines_side, settings.port)?];
    let programs =
        progress::fetch(home, &home.catalogue()?, stockman_artifacts::Catalogue::STORE_RELEASE)
            .await?;
    programs.link(&home.cache, &home.path("programs"))?;

    if let StoreSettings::Embedded(ports) = settings.store {
        embedded.start(ports).await?;
    }
    let client = store_client(&home.admin_kubeconfig(settings)).await?;
    ensure_unclaimed(&client, Some(&settings.id)).await?;
    let store = store::open(&client, sites::first(settings)).await?;
    if let StoreSettings::Embedded(ports) = settings.store {
        embedded.collect_garbage(ports)?;
    }
    disk::write(&home.ca_file(), store.credentials.ca.certificate())?;
    copy_own_binary(&host.binary)?;

    let hosts =
        vec!["localhost".to_owned(), Ipv4Addr::LOCALHOST.to_string(), machines_side.to_string()];
    let tls = stockman_server::tls(&store.credentials.ca, hosts).map_err(|error| anyhow!(error))?;
    let fleet_settings = Settings {
        home_id: settings.id.clone(),
        agent_url: format!("https://{machines_side}:{}", settings.port),
        catalogue_file: home.catalogue_file(),
        cache: home.cache.clone(),
        images: ImageStore::new(home.path("images")),
        providers: Providers {
            local: Arc::new(Local::new(host)),
            sim: Arc::new(Sim::open(home.path("sim"))?),
        },
    };
    let fleet = Fleet::new(client, store, fleet_settings);
    fleet.start().await;
    let routes = stockman_server::routes(fleet);
    for listener in listeners {
        tokio::spawn(stockman_server::serve(listener, tls.clone(), routes.clone()));
    }
    tracing::info!("serving at {}", settings.url());
    loop {
        tokio::time::sleep(Duration::from_secs(60)).await;
        logs::rotate(&home.manager_log());
    }
}

/// The address need not exist yet: the link to the machines is made with the first of them.
fn listen(address: Ipv4Addr, port: u16) -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    setsockopt(&socket, IpFreebind, &true)?;
    socket
        .bind(SocketAddr::from((address, port)))
        .with_context(|| format!("cannot listen on {address}:{port}"))?;
    Ok(socket.listen(1024)?)
}

/// Managers elect no leader, so two on one store would both act.
async fn ensure_unclaimed(store: &kube::Client, own_home: Option<&str>) -> Result<()> {
    let sites = match Api::<Site>::all(store.clone()).list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(()),
        listed => listed.context("cannot read the store")?,
    };
    if sites.iter().filter_map(Site::home).any(|home| Some(home) != own_home) {
        bail!(
            "that store belongs to a manager with another home; use that home, or another cluster"
        );
    }
    Ok(())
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
