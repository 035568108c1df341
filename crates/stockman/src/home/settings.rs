//! What is settled when a home is first used: its id, addresses, ports and kind of store.

use std::{
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stockman_agent::components::control_plane::Ports;
use stockman_api::{Cidr, HomeId};
use stockman_netlink::Netlink;

use super::network;
use crate::cli::NewHome;

/// The version of all that Stockman keeps in a home.
const FORMAT: u64 = 1;
/// Below the ports that Linux hands to outgoing connections, which would take them at random.
const PORTS: std::ops::Range<u16> = 20_000..30_000;
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HomeSettings {
    format: u64,
    pub id: HomeId,
    pub network: Cidr,
    pub port: u16,
    pub store: StoreSettings,
    /// Another home on this host, which holds the machines. Its id and network are then these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machines: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StoreSettings {
    Embedded(Ports),
    Kubeconfig(PathBuf),
}

impl StoreSettings {
    /// Returns `None` if the store is another cluster.
    pub fn ports(&self) -> Option<Ports> {
        match self {
            Self::Embedded(ports) => Some(*ports),
            Self::Kubeconfig(_) => None,
        }
    }
}

pub fn ensure_free(port: u16, fix: &str) -> Result<()> {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {
            bail!(
                "port {port} is taken; stop the program that `ss -ltnp sport = :{port}` shows, or {fix}"
            )
        }
        _ => Ok(()),
    }
}

impl HomeSettings {
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let Some(stored) = stockman_disk::read_json::<Value>(path)? else { return Ok(None) };
        let format = stored["format"].as_u64().unwrap_or_default();
        ensure!(
            format <= FORMAT,
            "this home has format {format}, and this stockman reads format {FORMAT}; use a newer stockman"
        );
        serde_json::from_value(stored)
            .map(Some)
            .with_context(|| format!("{} is damaged", path.display()))
    }

    /// Settings for a new home. Its network avoids the host's routes and `in_use`.
    pub async fn draft(
        asked: &NewHome,
        kubeconfig: Option<PathBuf>,
        in_use: &[Cidr],
    ) -> Result<Self> {
        let id = HomeId::from(&uuid::Uuid::new_v4().simple().to_string()[..8]);
        if let Some(port) = asked.port {
            ensure_free(port, "choose another --port")?;
        }
        let (port, ports) = free_ports(asked.port)?;
        let store = kubeconfig.map_or(StoreSettings::Embedded(ports), StoreSettings::Kubeconfig);
        let network = network::choose(asked.network, id.as_str(), &routes().await?, in_use)?;
        Ok(Self {
            format: FORMAT,
            id,
            network,
            port: asked.port.unwrap_or(port),
            store,
            machines: None,
        })
    }

    /// A range for a second Site on this host. It avoids the host's routes and `in_use`.
    pub async fn another_network(&self, in_use: &[Cidr]) -> Result<Cidr> {
        network::choose(None, self.id.as_str(), &routes().await?, in_use)
    }

    /// For a home that takes over from the one with those settings. Agents know their manager by
    /// its network and port, so these stay.
    pub fn succeeding(old: Value) -> Result<Self> {
        let old: Self =
            serde_json::from_value(old).context("the backup's settings cannot be read")?;
        ensure_free(old.port, "run `stockman stop` in the old home, since agents call that port")?;
        let store = StoreSettings::Embedded(free_ports(Some(old.port))?.1);
        let machines =
            old.machines.filter(|dir| dir.join("local").exists() || dir.join("sim").exists());
        Ok(Self { format: FORMAT, store, machines, ..old })
    }

    /// Machines know the manager by these, so they cannot change under them.
    pub fn ensure_matches(&self, asked: &NewHome) -> Result<()> {
        let fix = "leave the flag out, or use another --home";
        ensure!(
            asked.port.is_none_or(|port| port == self.port),
            "this home's port is {}; {fix}",
            self.port
        );
        ensure!(
            asked.network.is_none_or(|range| range == self.network),
            "this home's network is {}; {fix}",
            self.network
        );
        Ok(())
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }
}

async fn routes() -> Result<Vec<ipnet::Ipv4Net>> {
    Ok(Netlink::open()?.routes().await?.into_iter().map(|(range, _)| range).collect())
}

/// One for the manager, and the store's.
fn free_ports(taken: Option<u16>) -> Result<(u16, Ports)> {
    let candidates = std::iter::repeat_with(|| {
        PORTS.start + uuid::Uuid::new_v4().as_u128() as u16 % PORTS.len() as u16
    });
    // The listeners are held so that no port is picked twice.
    let free = candidates.take(1000).filter(|port| Some(*port) != taken);
    let held: Vec<_> = free
        .filter_map(|port| Some((port, TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?)))
        .take(4)
        .collect();
    let [(port, _), (api, _), (etcd, _), (etcd_peer, _)] = held[..] else {
        bail!("no port on 127.0.0.1 can be opened; is the loopback link up?");
    };
    Ok((port, Ports { api, etcd, etcd_peer }))
}
