//! Decides whether this machine holds the cluster's virtual address.
//!
//! etcd's leader does. Raft makes sure that there is one, with no manager and no second election.
//! A leader whose API server is down passes leadership to a member whose server is ready.

use std::{
    convert::Infallible,
    net::Ipv4Addr,
    time::{Duration, Instant},
};

use stockman_api::{Endpoint, agent::NodeConfig};
use tokio::time::sleep;

use super::virtual_address::{self, ANNOUNCE_EVERY};
use crate::{background::JobInputs, components::Probe, error::Result, layout::Layout};

const LOCAL: Ipv4Addr = Ipv4Addr::LOCALHOST;
const ASK_ETCD_EVERY: Duration = Duration::from_millis(250);
/// A member that is only slow keeps the address for this long.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_EVERY: Duration = Duration::from_secs(1);
/// A busy API server misses one probe now and then.
const FAILED_PROBES_BEFORE_MOVING: u32 = 2;

pub async fn follow_etcd_leader(inputs: JobInputs) -> Result<Infallible> {
    let endpoint = inputs.node_config.borrow().cluster.endpoint.clone();
    let Some(address) = endpoint.as_ref().and_then(Endpoint::virtual_address) else {
        return std::future::pending().await;
    };
    tokio::select! {
        failed = hold_while_leader(&inputs, address) => failed,
        failed = give_up_leadership_when_unready(&inputs) => failed,
    }
}

/// What the local member says of itself.
#[derive(Clone, Copy)]
enum Leadership {
    Leader,
    Follower,
    /// Nobody else can take the address during an election, so whoever has it keeps it.
    Election,
    NoAnswer,
}

#[derive(Debug, PartialEq)]
enum AddressChange {
    Take,
    AnnounceAgain,
    Release,
}

#[derive(Clone, Copy)]
enum Holding {
    /// An earlier agent may have left the address on the link.
    Unknown,
    Held {
        announced: Instant,
    },
    Released,
}

struct AddressState {
    holding: Holding,
    last_answer: Instant,
}

impl AddressState {
    fn next(&mut self, leadership: Leadership, now: Instant) -> Option<AddressChange> {
        if !matches!(leadership, Leadership::NoAnswer) {
            self.last_answer = now;
        }
        let change = match (leadership, self.holding) {
            (Leadership::Election, _) => return None,
            (Leadership::NoAnswer, _) if now - self.last_answer <= SILENCE_TIMEOUT => return None,
            (Leadership::Follower | Leadership::NoAnswer, Holding::Released) => return None,
            (Leadership::Follower | Leadership::NoAnswer, _) => AddressChange::Release,
            (Leadership::Leader, Holding::Held { announced }) => {
                (now - announced > ANNOUNCE_EVERY).then_some(AddressChange::AnnounceAgain)?
            }
            (Leadership::Leader, _) => AddressChange::Take,
        };
        self.holding = match change {
            AddressChange::Take | AddressChange::AnnounceAgain => Holding::Held { announced: now },
            AddressChange::Release => Holding::Released,
        };
        Some(change)
    }
}

async fn hold_while_leader(inputs: &JobInputs, address: Ipv4Addr) -> Result<Infallible> {
    let machine_address = inputs.node_config.borrow().address;
    let mut etcd = inputs.layout.open_etcd()?;
    let mut state = AddressState { holding: Holding::Unknown, last_answer: Instant::now() };
    loop {
        let leadership = match etcd.status(LOCAL).await {
            Ok(status) if status.is_leader() => Leadership::Leader,
            Ok(status) if status.leader.is_some() => Leadership::Follower,
            Ok(_) => Leadership::Election,
            Err(_) => {
                // The certificate may have been renewed since the client was opened.
                etcd = inputs.layout.open_etcd()?;
                Leadership::NoAnswer
            }
        };
        match state.next(leadership, Instant::now()) {
            Some(AddressChange::Take) => {
                virtual_address::hold(address, machine_address).await?;
                tracing::info!("holding the endpoint");
            }
            Some(AddressChange::AnnounceAgain) => {
                virtual_address::hold(address, machine_address).await?
            }
            Some(AddressChange::Release) => virtual_address::release(address).await?,
            None => {}
        }
        sleep(ASK_ETCD_EVERY).await;
    }
}

async fn give_up_leadership_when_unready(inputs: &JobInputs) -> Result<Infallible> {
    let layout = &inputs.layout;
    let mut failed_probes = 0;
    loop {
        sleep(PROBE_EVERY).await;
        let node_config = inputs.node_config.borrow().clone();
        let is_alone = node_config.control_plane.len() < 2;
        if is_alone || is_ready(layout, &node_config, LOCAL).await? {
            failed_probes = 0;
            continue;
        }
        failed_probes += 1;
        if failed_probes >= FAILED_PROBES_BEFORE_MOVING {
            move_leadership(layout, &node_config).await?;
        }
    }
}

async fn move_leadership(layout: &Layout, node_config: &NodeConfig) -> Result<()> {
    let etcd = layout.open_etcd()?;
    if !etcd.status(LOCAL).await.is_ok_and(|status| status.is_leader()) {
        return Ok(());
    }
    for member in etcd.members(LOCAL).await.unwrap_or_default() {
        let is_other_voter = !member.learner && member.address != node_config.address;
        if is_other_voter && is_ready(layout, node_config, member.address).await? {
            tracing::info!("the API server is down here, so leadership goes to {}", member.name);
            etcd.move_leader(LOCAL, member.id).await.ok();
            break;
        }
    }
    Ok(())
}

async fn is_ready(layout: &Layout, node_config: &NodeConfig, server: Ipv4Addr) -> Result<bool> {
    let url = format!("https://{server}:{}", layout.ports.api);
    Ok(Probe::new(&url, &node_config.cluster_ca)?.is_ready().await)
}

#[cfg(test)]
mod tests {
    use super::{AddressChange::*, Leadership::*, *};

    /// Each step is a time in seconds, what etcd says then, and what must happen.
    fn check(steps: &[(u64, Leadership, Option<AddressChange>)]) {
        let start = Instant::now();
        let mut state = AddressState { holding: Holding::Unknown, last_answer: start };
        for (second, leadership, expected) in steps {
            let now = start + Duration::from_secs(*second);
            assert_eq!(state.next(*leadership, now), *expected, "at second {second}");
        }
    }

    #[test]
    fn the_leader_holds_the_address_and_keeps_announcing_it() {
        check(&[
            (0, Follower, Some(Release)),
            (1, Follower, None),
            (2, Leader, Some(Take)),
            (4, Leader, None),
            (5, Leader, Some(AnnounceAgain)),
            (6, Leader, None),
            (7, Follower, Some(Release)),
        ]);
    }

    #[test]
    fn the_address_stays_through_an_election_and_a_short_silence() {
        check(&[
            (0, NoAnswer, None),
            (1, Leader, Some(Take)),
            (9, Election, None),
            (12, NoAnswer, None),
            (13, NoAnswer, Some(Release)),
            (14, NoAnswer, None),
        ]);
    }
}
