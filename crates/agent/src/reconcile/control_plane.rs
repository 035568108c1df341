//! The steps that make a machine an etcd member and an API server.

use std::{net::Ipv4Addr, time::Duration};

use futures::{FutureExt, future::select_ok};
use stockman_api::{
    agent::{ControlPlaneConfig, NodeConfig, Origin},
    etcd::Member,
};
use stockman_disk as disk;
use stockman_etcd::Etcd;
use stockman_supervisor::Supervisor;
use tokio::time::{sleep, timeout};

use super::{
    node::{NodeRuntime, Progress, START_TIMEOUT},
    trial,
};
use crate::{
    components::{
        ETCD_CA, Probe,
        control_plane::{API_SERVER, CONTROLLER_MANAGER, ControlPlane, ETCD, Ports, SCHEDULER},
    },
    error::{Error, Result},
    network::{egress::confine, endpoint, node_names},
};

const ETCD_DATA: &str = "/var/lib/etcd";
/// The members that etcd was first started with. They are kept, so that its settings never change.
const FIRST_PEERS_FILE: &str = "etcd-peers.json";
/// Present once this member has voted. If its data is lost, it must never start afresh.
const HAS_VOTED_MARKER: &str = "etcd-voted";
/// Present once every component has run for a while with the user's settings.
const SETTINGS_PROVEN_MARKER: &str = "settings-proven";
/// The API server leaves the `kubernetes` Service at once, and would then wait for its watches.
const STOP_GRACE: Duration = Duration::from_secs(2);

pub async fn pass(
    node: &mut NodeRuntime<'_>,
    node_config: &NodeConfig,
    role_config: &ControlPlaneConfig,
) -> Result<Progress> {
    let layout = node.layout;
    let ports = layout.ports;
    let config = layout.config();
    config.write(ETCD_CA, &role_config.etcd_ca)?;
    let etcd = layout.open_etcd()?;
    node.etcd = Some(etcd.clone());
    let Some(other_members) = prepare_member(node, &etcd, node_config, role_config).await? else {
        return Ok(Progress::Unfinished);
    };
    let components = ControlPlane {
        config: &config,
        data: layout.path(ETCD_DATA),
        audit_log: layout.log("audit"),
        address: node_config.address,
        ports,
        role_config,
        cluster: Some(&node_config.cluster),
    };
    node.supervisor.run(components.etcd(&other_members)?)?;
    node.jobs.ensure("hold the endpoint", endpoint::follow_etcd_leader);
    if !role_config.serves {
        node.api_server = None;
        for name in [SCHEDULER, CONTROLLER_MANAGER, API_SERVER] {
            node.supervisor.stop(name, STOP_GRACE).await?;
        }
        return Ok(Progress::Complete);
    }

    starts_in_time(&node.supervisor, ports.etcd_listens()).await;
    let has_voted = layout.state_file(HAS_VOTED_MARKER);
    if role_config.origin == Origin::Peers && !has_voted.exists() {
        // A learner answers no API server.
        let is_voter = etcd.status(Ipv4Addr::LOCALHOST).await.is_ok_and(|status| !status.learner);
        if !is_voter {
            return Ok(Progress::Unfinished);
        }
    }
    node.supervisor.run(confine(components.api_server()?, role_config))?;
    let probe = Probe::new(&ports.local_api(), &node_config.cluster_ca)?;
    if node.api_server.is_none() && !starts_in_time(&node.supervisor, probe.ready()).await {
        node.is_api_server_ready(&probe).await;
        return Ok(Progress::Unfinished);
    }
    disk::write(&has_voted, "")?;
    let settings_proven = layout.state_file(SETTINGS_PROVEN_MARKER);
    let is_unproven = *role_config.settings != Default::default() && !settings_proven.exists();
    let settings = &role_config.settings;
    let tunes_controllers =
        !settings.extra_args.controller_manager.is_empty() || !settings.feature_gates.is_empty();
    if is_unproven && tunes_controllers && role_config.origin == Origin::Peers {
        trial::run(layout, &confine(components.controller_manager_on_trial()?, role_config))
            .await?;
    }
    node.supervisor.run(confine(components.controller_manager()?, role_config))?;
    node.supervisor.run(confine(components.scheduler()?, role_config))?;
    // These two have no probe, and would die of a bad setting only after the old machine had gone.
    if is_unproven {
        sleep(START_TIMEOUT).await;
        if node.supervisor.trouble().is_some() {
            return Ok(Progress::Unfinished);
        }
        disk::write(&settings_proven, "")?;
    }
    node.api_server = Some(probe);
    node.follow_nodes(&ports.local_api())?;
    // The cluster can do without this, so a file that cannot be written does not fail the machine.
    if let Err(error) = node_names::write(layout, &node_config.machines) {
        tracing::warn!(
            "cannot put the nodes' names in /etc/hosts, so they have no metrics: {error}"
        );
        return Ok(Progress::Postponed);
    }
    Ok(Progress::Complete)
}

/// False if `started` takes too long, or a crash loop shows meanwhile that it will never come.
async fn starts_in_time(supervisor: &Supervisor, started: impl Future<Output = ()>) -> bool {
    let crash_loop = async {
        while !supervisor.has_crash_loop() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        biased;
        in_time = timeout(START_TIMEOUT, started) => in_time.is_ok(),
        () = crash_loop => false,
    }
}

/// Returns the other members to start etcd with, or `None` while this one has not been added to them.
async fn prepare_member(
    node: &mut NodeRuntime<'_>,
    etcd: &Etcd,
    node_config: &NodeConfig,
    role_config: &ControlPlaneConfig,
) -> Result<Option<Vec<String>>> {
    let layout = node.layout;
    let data = layout.path(ETCD_DATA);
    let first_peers = layout.state_file(FIRST_PEERS_FILE);
    if data.join("member/wal").exists() {
        return Ok(Some(disk::read_json(&first_peers)?.unwrap_or_default()));
    }
    if layout.state_file(HAS_VOTED_MARKER).exists() {
        node.supervisor.stop(ETCD, Duration::ZERO).await?;
        return Err(Error::EtcdDataLost(data));
    }
    let other_members = match role_config.origin {
        Origin::Empty => Vec::new(),
        Origin::Snapshot(file) => {
            let snapshot = node.installer.fetch(file).await?;
            stockman_etcd::restore(
                &layout.programs_dir(),
                &snapshot,
                &data,
                &role_config.member_name,
                &layout.ports.peer_url(node_config.address),
                role_config.first_etcd_revision,
            )
            .await?;
            node.installer.discard(file)?;
            Vec::new()
        }
        Origin::Peers => {
            let members = members_from_any_peer(etcd, node_config).await;
            let address = node_config.address;
            match members.and_then(|members| members_to_join(&members, address, layout.ports)) {
                Some(other_members) => other_members,
                // Its first start may be under way, with its name published already.
                None => return Ok(disk::read_json(&first_peers)?),
            }
        }
    };
    disk::write_json(&first_peers, &other_members)?;
    Ok(Some(other_members))
}

async fn members_from_any_peer(etcd: &Etcd, node_config: &NodeConfig) -> Option<Vec<Member>> {
    let peers = node_config.control_plane.iter().filter(|peer| **peer != node_config.address);
    let requests: Vec<_> = peers.map(|peer| etcd.members(*peer).boxed()).collect();
    if requests.is_empty() {
        return None;
    }
    let (members, _) = select_ok(requests).await.ok()?;
    Some(members)
}

/// The other members as `name=url`, once they list `address` as a learner that has not started.
/// Any other member at that address is an earlier machine's, whose place this one must not take.
fn members_to_join(members: &[Member], address: Ipv4Addr, ports: Ports) -> Option<Vec<String>> {
    let this = members.iter().find(|member| member.address == address)?;
    // etcd shows that a member has never started by its having no name.
    if !this.learner || this.has_started() {
        return None;
    }
    let others = members.iter().filter(|member| member.address != address);
    Some(
        others
            .map(|member| format!("{}={}", member.name, ports.peer_url(member.address)))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use stockman_api::etcd::MemberId;

    use super::*;

    #[test]
    fn a_machine_joins_only_as_a_learner_that_has_never_started() {
        let member = |host, name: &str, learner| Member {
            id: MemberId(1),
            name: name.to_owned(),
            address: Ipv4Addr::new(192, 0, 2, host),
            learner,
            healthy: false,
            size: 0,
            used: 0,
        };
        let join = |this| {
            let members = [member(1, "first", false), this];
            members_to_join(&members, Ipv4Addr::new(192, 0, 2, 2), Ports::STANDARD)
        };
        assert_eq!(join(member(2, "", true)).unwrap(), ["first=https://192.0.2.1:2380"]);
        assert_eq!(join(member(2, "earlier", true)), None);
        assert_eq!(join(member(2, "", false)), None);
        assert_eq!(join(member(3, "", true)), None);
    }
}
