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

#[derive(PartialEq)]
struct Port {
    address: Ipv4Addr,
    /// The names in its certificate.
    hosts: BTreeSet<String>,
}

struct Listener {
    wanted: Port,
    task: AbortOnDropHandle<()>,
}

/// Keeps a listener on each port, for as long as a Site names it.
pub async fn follow(view: View, routes: watch::Receiver<Routes>) {
    let mut changes = view.subscribe_to_sites();
    let mut open: BTreeMap<u16, Listener> = BTreeMap::new();
    loop {
        let mut wanted = wanted_ports(&view);
        let outdated =
            open.extract_if(.., |port, listener| wanted.get(port) != Some(&listener.wanted));
        for (_, listener) in outdated.collect::<Vec<_>>() {
            // The port is free only once the task has ended.
            listener.task.abort();
            listener.task.await.ok();
        }
        wanted.retain(|port, _| !open.contains_key(port));
        let mut closed = BTreeMap::new();
        for (port, wanted) in wanted {
            match serve(&view, port, wanted, routes.clone()) {
                Ok(listener) => drop(open.insert(port, listener)),
                Err(fault) => drop(closed.insert(port, fault.message)),
            }
        }
        view.ports_closed(closed);
        tokio::time::timeout(RETRY, changes.changed()).await.ok();
    }
}

fn wanted_ports(view: &View) -> BTreeMap<u16, Port> {
    let mut wanted: BTreeMap<u16, Port> = BTreeMap::new();
    for site in view.unscoped().sites.values() {
        if site.capabilities().is_remote
            && let Some((host, port)) = site.spec.manager_address()
        {
            let address =
                site.spec.manager_address_on_own_network().unwrap_or(Ipv4Addr::UNSPECIFIED);
            let port = wanted.entry(port).or_insert(Port { address, hosts: BTreeSet::new() });
            if port.address != address {
                port.address = Ipv4Addr::UNSPECIFIED;
            }
            port.hosts.insert(host);
        }
    }
    wanted
}

fn serve(
    view: &View,
    port: u16,
    wanted: Port,
    routes: watch::Receiver<Routes>,
) -> Result<Listener, Fault> {
    let tls = Tls::own(&view.credentials, wanted.hosts.iter().cloned().collect())
        .map_err(Fault::transient)?;
    let socket = listen::bind(wanted.address, port).map_err(Fault::transient)?;
    let task = tokio::spawn(listen::serve(socket, tls, Audience::Agents, routes));
    Ok(Listener { wanted, task: AbortOnDropHandle::new(task) })
}
