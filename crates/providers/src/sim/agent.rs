//! A simulated machine's agent: the real protocol, with no program behind it.

use std::{convert::Infallible, io, net::Ipv4Addr, sync::Arc, time::Duration};

use serde_json::Value;
use stockman_agent::{
    protocol::{CommandHandler, ManagerClient, Storage, SyncLoop},
    retry,
};
use stockman_api::{
    Fault, MachineId,
    agent::{AgentCommand, Health, Report, Sensitive, UserData, VersionedNodeConfig},
};
use tokio::sync::watch;
use url::Url;

use super::records::Records;
use crate::{Result, faults::io_fault};

pub const NO_LOGS: &str = "a simulated machine runs nothing, so it has no logs";
const RETRY_PAUSE: Duration = Duration::from_secs(10);

pub async fn run(
    records: &Records,
    mut user_data: UserData,
    node_configs: watch::Sender<Option<VersionedNodeConfig>>,
) -> Infallible {
    let key = loop {
        match stored_key(records, &user_data.machine) {
            Ok(key) => break key,
            Err(fault) => tracing::warn!("{} cannot enrol: {fault}", user_data.machine),
        }
        retry::pause(RETRY_PAUSE).await;
    };
    // The address that `local`'s machines call exists only while one of them does.
    user_data.manager_url = on_loopback(&user_data.manager_url).unwrap_or(user_data.manager_url);
    let (reporter, reports) = watch::channel(Report::default());
    let storage = Arc::new(NoDisk { reporter });
    let manager = ManagerClient::new(user_data, key, storage).without_failover();
    SyncLoop::new(Arc::new(manager), NoPrograms, node_configs, reports).run().await
}

/// A key is on disk before it is used, since the Machine is bound to the first that enrols.
fn stored_key(records: &Records, machine: &MachineId) -> Result<Sensitive> {
    if let Some(key) = records.find(machine).map_err(io_fault)?.and_then(|record| record.key) {
        return Ok(key);
    }
    let key = stockman_pki::new_key().map_err(Fault::transient)?;
    let edited = records.edit(machine, |record| record.key = Some(key)).map_err(io_fault)?;
    edited.and_then(|record| record.key).ok_or_else(|| Fault::transient("its record is gone"))
}

fn on_loopback(url: &str) -> Option<String> {
    let port = Url::parse(url).ok()?.port_or_known_default()?;
    Some(format!("https://{}:{port}", Ipv4Addr::LOCALHOST))
}

/// Stores nothing. The client holds the certificate in use, and a simulated machine ends with its
/// manager. With the next one it enrols again, by its key.
struct NoDisk {
    reporter: watch::Sender<Report>,
}

impl Storage for NoDisk {
    fn certificate(&self) -> Option<String> {
        None
    }

    fn store_certificate(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    /// There is nothing to start, so a configuration is in effect as soon as it has come.
    fn store_node_config(&self, update: &VersionedNodeConfig) -> io::Result<()> {
        let authority = update.node_config.authority;
        self.reporter.send_replace(Report {
            health: Health::Healthy,
            authority,
            ..Report::default()
        });
        Ok(())
    }
}

struct NoPrograms;

impl CommandHandler for NoPrograms {
    type Error = &'static str;

    async fn handle(
        &self,
        _: u64,
        command: AgentCommand,
    ) -> std::result::Result<Value, Self::Error> {
        Err(match command {
            AgentCommand::ReadLog(_) => NO_LOGS,
            _ => "a simulated machine runs no etcd",
        })
    }
}
