//! The ports that Sites name in `managerUrl`, at which the machines of clouds reach the manager.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    time::Duration,
};

use stockman_api::Fault;
use stockman_state::View;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    listen::{self, Audience},
    routes::Routes,
    tls::Tls,
};

/// How soon a port that was taken is tried again.
const RETRY: Duration = Duration::from_secs(5);

struct Listener {
    /// The names in its certificate.
    hosts: BTreeSet<String>,
    task: AbortOnDropHandle<()>,
}

/// Keeps a listener on each port, for as long as a Site names it.
pub async fn follow(view: View, routes: watch::Receiver<Routes>) {
    let mut changes = view.subscribe_to_sites();
    let mut open: BTreeMap<u16, Listener> = BTreeMap::new();
    loop {
        let mut wanted = hosts_by_port(&view);
        let outdated =
            open.extract_if(.., |port, listener| wanted.get(port) != Some(&listener.hosts));
        for (_, listener) in outdated.collect::<Vec<_>>() {
            // The port is free only once the task has ended.
            listener.task.abort();
            listener.task.await.ok();
        }
        wanted.retain(|port, _| !open.contains_key(port));
        let mut closed = BTreeMap::new();
        for (port, hosts) in wanted {
            match serve(&view, port, hosts, routes.clone()) {
                Ok(listener) => drop(open.insert(port, listener)),
                Err(fault) => drop(closed.insert(port, fault.message)),
            }
        }
        view.ports_closed(closed);
        tokio::time::timeout(RETRY, changes.changed()).await.ok();
    }
}

fn hosts_by_port(view: &View) -> BTreeMap<u16, BTreeSet<String>> {
    let mut wanted: BTreeMap<u16, BTreeSet<String>> = BTreeMap::new();
    for site in view.unscoped().sites.values() {
        if site.capabilities().is_remote
            && let Some((host, port)) = site.spec.manager_address()
        {
            wanted.entry(port).or_default().insert(host);
        }
    }
    wanted
}

fn serve(
    view: &View,
    port: u16,
    hosts: BTreeSet<String>,
    routes: watch::Receiver<Routes>,
) -> Result<Listener, Fault> {
    let tls =
        Tls::own(&view.credentials, hosts.iter().cloned().collect()).map_err(Fault::transient)?;
    let socket = listen::bind(Ipv4Addr::UNSPECIFIED, port).map_err(Fault::transient)?;
    let task = tokio::spawn(listen::serve(socket, tls, Audience::Agents, routes));
    Ok(Listener { hosts, task: AbortOnDropHandle::new(task) })
}
