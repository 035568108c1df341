//! The steps that make a machine an etcd member and an API server.

use std::{net::Ipv4Addr, path::Path, time::Duration};

use anyhow::{Result, ensure};
use futures::{FutureExt, future::select_ok};
use stockman_api::{
    agent::{ControlPlaneConfig, NodeConfig, Origin},
    etcd::Member,
};
use stockman_disk as disk;
use tokio::time::timeout;

use super::{
    endpoint, install,
    role_config::{Machine, Round, START_UP},
    state_file,
};
use crate::{
    components::{
        ETCD_CA, Probe,
        control_plane::{API_SERVER, CONTROLLER_MANAGER, ControlPlane, ETCD, Ports, SCHEDULER},
    },
    etcd::{self, Etcd},
};

const DATA: &str = "/var/lib/etcd";
const PORTS: Ports = Ports::STANDARD;
/// The members that etcd was first started with. They are kept, so that its settings never change.
const FIRST_PEERS: &str = "etcd-peers.json";
/// Present once this member has voted. If its data is lost, it must never start afresh.
const HAS_VOTED: &str = "etcd-voted";
/// Present once every component has run for a while with the user's settings.
const PROVEN: &str = "settings-proven";

impl Machine<'_> {
    pub async fn run_control_plane(
        &mut self,
        node_config: &NodeConfig,
        role_config: &ControlPlaneConfig,
    ) -> Result<Round> {
        self.config.write(ETCD_CA, &role_config.etcd_ca)?;
        let (config, client) =
            (self.config.clone(), Etcd::open(&self.config.etcd_client(), PORTS.etcd)?);
        self.etcd = Some(client.clone());
        let Some(others) = self.prepare_member(&client, node_config, role_config).await? else {
            return Ok(Round::Unfinished);
        };
        let components = ControlPlane {
            config: &config,
            data: DATA.into(),
            address: node_config.address,
            ports: PORTS,
            role_config,
            cluster: Some(&node_config.cluster),
        };
        self.supervisor.run(components.etcd(&others)?)?;
        let (for_endpoint, assigned) = (config.clone(), self.node_config.subscribe());
        self.background.keep("tend the endpoint", move || {
            endpoint::tend(for_endpoint.clone(), assigned.clone())
        });
        if !role_config.serves {
            return self.stand_down().await;
        }

        self.starts(PORTS.etcd_listens()).await;
        if role_config.origin == Origin::Peers && !state_file(HAS_VOTED).exists() {
            // A learner answers no API server.
            if !client.status(Ipv4Addr::LOCALHOST).await.is_ok_and(|status| !status.learner) {
                return Ok(Round::Unfinished);
            }
        }
        self.supervisor.run(components.api_server()?)?;
        let probe = Probe::new(&PORTS.local_api(), &node_config.cluster_ca)?;
        if self.api_server.is_none() && !self.starts(probe.ready()).await {
            return Ok(Round::Unfinished);
        }
        disk::write(&state_file(HAS_VOTED), "")?;
        self.supervisor.run(components.controller_manager()?)?;
        self.supervisor.run(components.scheduler()?)?;
        // These two have no probe, and would die of a bad setting only after the old machine had gone.
        if *role_config.settings != Default::default() && !state_file(PROVEN).exists() {
            tokio::time::sleep(START_UP).await;
            if self.supervisor.trouble().is_some() {
                return Ok(Round::Unfinished);
            }
            disk::write(&state_file(PROVEN), "")?;
        }
        self.api_server = Some(probe);
        self.follow_nodes(&PORTS.local_api())?;
        Ok(Round::Complete)
    }

    /// False if it takes too long, or a component shows meanwhile that it never will.
    async fn starts(&self, awaited: impl Future<Output = ()>) -> bool {
        let gives_up = async {
            while !self.supervisor.has_crash_loop() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            biased;
            started = timeout(START_UP, awaited) => started.is_ok(),
            () = gives_up => false,
        }
    }

    /// The members to start etcd with. `None` while this one has not been added to them.
    async fn prepare_member(
        &mut self,
        client: &Etcd,
        node_config: &NodeConfig,
        role_config: &ControlPlaneConfig,
    ) -> Result<Option<Vec<String>>> {
        let (data, record) = (Path::new(DATA), state_file(FIRST_PEERS));
        if data.join("member/wal").exists() {
            return Ok(Some(disk::read_json(&record)?.unwrap_or_default()));
        }
        if state_file(HAS_VOTED).exists() {
            self.supervisor.stop(ETCD, Duration::ZERO).await?;
        }
        ensure!(
            !state_file(HAS_VOTED).exists(),
            "etcd's data in {DATA} is gone; replace this machine"
        );
        let others = match role_config.origin {
            Origin::Empty => Vec::new(),
            Origin::Snapshot(file) => {
                let (snapshot, own_url) = (
                    install::obtain(self.manager, file).await?,
                    PORTS.peer_url(node_config.address),
                );
                etcd::restore(
                    &install::programs_dir(),
                    &snapshot,
                    data,
                    &role_config.member_name,
                    &own_url,
                    role_config.first_etcd_revision,
                )
                .await?;
                disk::remove(&snapshot)?;
                Vec::new()
            }
            Origin::Peers => match welcome(client, node_config).await {
                Some(others) => others,
                // Its first start may be under way, with its name published already.
                None => return Ok(disk::read_json(&record)?),
            },
        };
        disk::write_json(&record, &others)?;
        Ok(Some(others))
    }

    async fn stand_down(&mut self) -> Result<Round> {
        self.api_server = None;
        // The API server leaves the `kubernetes` Service at once, and would then wait for its watches.
        for name in [SCHEDULER, CONTROLLER_MANAGER, API_SERVER] {
            self.supervisor.stop(name, Duration::from_secs(2)).await?;
        }
        Ok(Round::Complete)
    }
}

/// The other members, once they list this machine as one that has not started.
async fn welcome(client: &Etcd, node_config: &NodeConfig) -> Option<Vec<String>> {
    let peers = node_config.control_plane.iter().filter(|peer| **peer != node_config.address);
    let asked: Vec<_> = peers.map(|peer| client.members(*peer).boxed()).collect();
    let (members, _) = select_ok(Some(asked).filter(|asked| !asked.is_empty())?).await.ok()?;
    let (own, others): (Vec<Member>, Vec<Member>) =
        members.into_iter().partition(|m| m.address == node_config.address);
    own.first().filter(|own| own.learner && own.name.is_empty())?;
    Some(
        others
            .iter()
            .map(|member| format!("{}={}", member.name, PORTS.peer_url(member.address)))
            .collect(),
    )
}
