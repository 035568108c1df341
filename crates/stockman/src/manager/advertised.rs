//! The ports that Sites name in `managerUrl`, at which the machines of clouds reach the manager.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow};
use stockman_controllers::Fleet;
use stockman_server::{Audience, Routes, Tls};
use tokio::{sync::watch, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;

/// For a port that was taken.
const RETRY: Duration = Duration::from_secs(5);

pub async fn follow(fleet: Arc<Fleet>, routes: watch::Receiver<Routes>) {
    let mut changes = fleet.sites_changed.subscribe();
    let mut open: BTreeMap<u16, (BTreeSet<String>, AbortOnDropHandle<()>)> = BTreeMap::new();
    loop {
        let mut wanted: BTreeMap<u16, BTreeSet<String>> = BTreeMap::new();
        for site in
            fleet.state().snapshot.sites.values().filter(|site| site.spec.provider.is_remote())
        {
            site.spec
                .manager_address()
                .map(|(host, port)| wanted.entry(port).or_default().insert(host));
        }
        let outdated: Vec<_> =
            open.extract_if(.., |port, (hosts, _)| wanted.get(port) != Some(hosts)).collect();
        for (_, (_, listener)) in outdated {
            listener.abort();
            listener.await.ok();
        }
        let mut faults = BTreeMap::new();
        wanted.retain(|port, _| !open.contains_key(port));
        for (port, hosts) in wanted {
            match serve(&fleet, port, &hosts, routes.clone()) {
                Ok(listener) => drop(open.insert(port, (hosts, AbortOnDropHandle::new(listener)))),
                Err(error) => drop(faults.insert(port, format!("{error:#}"))),
            }
        }
        fleet.state().closed_ports = faults;
        tokio::time::timeout(RETRY, changes.changed()).await.ok();
    }
}

fn serve(
    fleet: &Fleet,
    port: u16,
    hosts: &BTreeSet<String>,
    routes: watch::Receiver<Routes>,
) -> Result<JoinHandle<()>> {
    let tls = Tls::own(&fleet.credentials.ca, hosts.iter().cloned().collect())
        .map_err(|error| anyhow!(error))?;
    let listener = super::listen(Ipv4Addr::UNSPECIFIED, port)?;
    Ok(tokio::spawn(stockman_server::serve(listener, tls, Audience::Agents, routes)))
}
