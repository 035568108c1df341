//! Decides whether this machine holds the cluster's virtual address.
//!
//! etcd's leader does. Raft makes sure that there is one, with no manager and no second election.
//! A leader whose API server is down passes leadership to a member whose server is ready.

use std::{
    convert::Infallible,
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use anyhow::Result;
use stockman_api::{Endpoint, agent::NodeConfig};
use tokio::{sync::watch, time::sleep};

use crate::{
    components::{ConfigDir, Probe, control_plane::Ports},
    etcd::Etcd,
    network::endpoint::{hold, release},
};

const OWN: Ipv4Addr = Ipv4Addr::LOCALHOST;
const POLL: Duration = Duration::from_millis(250);
/// For neighbours that missed the first announcement, or heard an old holder's since.
const ANNOUNCE_EVERY: Duration = Duration::from_secs(2);
/// A member that is only slow keeps the address for this long.
const DOUBT: Duration = Duration::from_secs(3);

pub async fn tend(config: ConfigDir, assigned: watch::Receiver<NodeConfig>) -> Result<Infallible> {
    let endpoint = assigned.borrow().cluster.endpoint.as_ref().and_then(Endpoint::virtual_address);
    let Some(endpoint) = endpoint else { return std::future::pending().await };
    tokio::select! {
        failed = follow_leadership(&config, endpoint, &assigned) => failed,
        failed = yield_when_unfit(&config, &assigned) => failed,
    }
}

async fn follow_leadership(
    config: &ConfigDir,
    endpoint: Ipv4Addr,
    assigned: &watch::Receiver<NodeConfig>,
) -> Result<Infallible> {
    let (own_address, mut etcd) =
        (assigned.borrow().address, Etcd::open(&config.etcd_client(), Ports::STANDARD.etcd)?);
    let (mut answered, mut announced, mut released) = (Instant::now(), None::<Instant>, false);
    loop {
        let leads = match etcd.status(OWN).await {
            Ok(status) => {
                answered = Instant::now();
                status.leader.map(|leader| leader == status.id)
            }
            Err(_) => {
                etcd = Etcd::open(&config.etcd_client(), Ports::STANDARD.etcd)?;
                (answered.elapsed() > DOUBT).then_some(false)
            }
        };
        match leads {
            Some(true) if announced.is_none_or(|at| at.elapsed() > ANNOUNCE_EVERY) => {
                hold(endpoint, own_address).await?;
                if announced.replace(Instant::now()).is_none() {
                    tracing::info!("holding the endpoint");
                }
                released = false;
            }
            Some(false) if !released => {
                release(endpoint).await?;
                (announced, released) = (None, true);
            }
            _ => {}
        }
        sleep(POLL).await;
    }
}

async fn yield_when_unfit(
    config: &ConfigDir,
    assigned: &watch::Receiver<NodeConfig>,
) -> Result<Infallible> {
    let mut failures = 0;
    loop {
        sleep(Duration::from_secs(1)).await;
        let node_config = assigned.borrow().clone();
        let is_ready = async |server: Ipv4Addr| {
            let probe = Probe::new(
                &format!("https://{server}:{}", Endpoint::PORT),
                &node_config.cluster_ca,
            )?;
            anyhow::Ok(probe.is_ready().await)
        };
        failures = if node_config.control_plane.len() < 2 || is_ready(OWN).await? {
            0
        } else {
            failures + 1
        };
        if failures < 2 {
            continue;
        }
        let etcd = Etcd::open(&config.etcd_client(), Ports::STANDARD.etcd)?;
        if !etcd.status(OWN).await.is_ok_and(|status| status.leader == Some(status.id)) {
            continue;
        }
        for member in etcd.members(OWN).await.unwrap_or_default() {
            if !member.learner
                && member.address != node_config.address
                && is_ready(member.address).await?
            {
                tracing::info!(
                    "the API server is down here, so leadership goes to {}",
                    member.name
                );
                etcd.move_leader(OWN, member.id).await.ok();
                break;
            }
        }
    }
}
