//! One long request after another: the report goes up, and node configurations and commands come down.

use std::{collections::BTreeMap, convert::Infallible, fmt::Display, sync::Arc, time::Duration};

use reqwest::StatusCode;
use serde_json::Value;
use stockman_api::{
    Digest,
    agent::{AgentCommand, PROTOCOL_MINOR, Report, SyncRequest, VersionedNodeConfig},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    client::ManagerClient,
    error::{Error, Result},
};
use crate::retry;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);
/// A detached machine whose manager is gone for good stops calling it after about an hour.
const REPORTS_AFTER_DETACHING: u32 = 1800;
const PAUSE_AFTER_DETACHING: Duration = Duration::from_secs(2);

/// A manager that refuses at once is usually starting, and is tried again soon. One that is too slow
/// may be overloaded. It spends a handshake on each caller that gives up, so a fleet that kept its
/// pace would keep it overloaded for good.
struct Pauses {
    after_timeout: Duration,
}

impl Pauses {
    fn new() -> Self {
        Self { after_timeout: RETRY_PAUSE }
    }

    fn after(&mut self, error: &Error) -> Duration {
        if !matches!(error, Error::Request(error) if error.is_timeout()) {
            return RETRY_PAUSE;
        }
        let longer = LONGEST_PAUSE.min(self.after_timeout * 2);
        std::mem::replace(&mut self.after_timeout, longer)
    }
}

/// Carries out the manager's commands. Several may run at once.
pub trait CommandHandler: Send + Sync + 'static {
    /// Its text is the manager's answer to whoever asked.
    type Error: Display;

    fn handle(
        &self,
        id: u64,
        command: AgentCommand,
    ) -> impl Future<Output = std::result::Result<Value, Self::Error>> + Send;
}

pub struct SyncLoop<H> {
    manager: Arc<ManagerClient>,
    handler: Arc<H>,
    node_configs: watch::Sender<Option<VersionedNodeConfig>>,
    reports: watch::Receiver<Report>,
    /// The stored node configuration may be another agent's, which dropped the fields that it did
    /// not know. So this starts empty, and each process asks for it afresh.
    received: Option<Digest>,
    running_commands: BTreeMap<u64, AbortOnDropHandle<()>>,
}

impl<H: CommandHandler> SyncLoop<H> {
    /// `node_configs` starts with the stored node configuration, and gets each new one. A change in
    /// `reports` is sent at once.
    pub fn new(
        manager: Arc<ManagerClient>,
        handler: H,
        node_configs: watch::Sender<Option<VersionedNodeConfig>>,
        reports: watch::Receiver<Report>,
    ) -> Self {
        let handler = Arc::new(handler);
        let running_commands = BTreeMap::new();
        let sync =
            Self { manager, handler, node_configs, reports, received: None, running_commands };
        sync.follow_managers();
        sync
    }

    /// Has the client use the managers and the authority that the node configuration names.
    /// Returns the digest of that authority.
    fn follow_managers(&self) -> Option<Digest> {
        let current = self.node_configs.borrow();
        let node_config = &current.as_ref()?.node_config;
        self.manager.add_managers(&node_config.managers);
        let manager_ca = node_config.manager_ca.as_ref()?;
        self.manager.trust_only(manager_ca);
        Some(Digest::of(manager_ca))
    }

    pub async fn run(mut self) -> Infallible {
        let mut is_failing = false;
        let mut pauses = Pauses::new();
        while !self.is_detached() {
            let result = self.exchange().await;
            if let Err(error) = &result {
                // Only the first failure is logged, since with several managers the cause keeps changing.
                if !is_failing {
                    tracing::warn!("no word from the manager, so carrying on as before: {error}");
                }
                retry::pause(pauses.after(error)).await;
            } else {
                pauses = Pauses::new();
            }
            is_failing = result.is_err();
        }
        self.report_until_forgotten().await;
        std::future::pending().await
    }

    fn is_detached(&self) -> bool {
        self.node_configs.borrow().as_ref().is_some_and(|current| current.node_config.detached)
    }

    pub(super) async fn exchange(&mut self) -> Result<()> {
        let manager_ca = self.follow_managers();
        let report = self.reports.borrow_and_update().clone();
        self.running_commands.retain(|_, command| !command.is_finished());
        let request = SyncRequest {
            revision: self.received,
            report: Report { protocol_minor: PROTOCOL_MINOR, manager_ca, ..report },
            working_on: self.running_commands.keys().copied().collect(),
        };
        let response = tokio::select! {
            response = self.manager.sync(&request) => response?,
            Ok(()) = self.reports.changed() => return Ok(()),
        };
        for (id, command) in response.commands {
            self.start_command(id, command);
        }
        match response.update {
            Some(update) => self.accept(update),
            None => Ok(()),
        }
    }

    fn accept(&mut self, update: VersionedNodeConfig) -> Result<()> {
        // Certificates from older authorities would lock this machine out of the cluster.
        if let Some(current) = &*self.node_configs.borrow()
            && update.node_config.authority < current.node_config.authority
        {
            return Err(Error::OlderAuthority);
        }
        self.manager.storage.store_node_config(&update)?;
        self.received = Some(update.id);
        self.node_configs.send_replace(Some(update));
        Ok(())
    }

    fn start_command(&mut self, id: u64, command: Value) {
        let manager = self.manager.clone();
        let handler = self.handler.clone();
        let task = tokio::spawn(async move {
            let reply = match serde_json::from_value(command) {
                Ok(command) => handler.handle(id, command).await.map_err(|error| error.to_string()),
                Err(error) => Err(format!("the agent has not been updated yet: {error}")),
            };
            // If the reply is lost, the manager gives up waiting and decides afresh.
            manager.reply(id, &reply).await.ok();
        });
        // A manager that has restarted may use an id again. The earlier command still runs to its end.
        if let Some(earlier) = self.running_commands.insert(id, AbortOnDropHandle::new(task)) {
            earlier.detach();
        }
    }

    /// A detached machine takes no more orders, so it heeds no answer but a refusal.
    pub(super) async fn report_until_forgotten(&self) {
        for _ in 0..REPORTS_AFTER_DETACHING {
            let report = self.reports.borrow().clone();
            let request = SyncRequest { revision: None, report, working_on: Vec::new() };
            let answer = self.manager.sync(&request).await;
            if let Err(Error::Refused { status: StatusCode::FORBIDDEN, .. }) = answer {
                return;
            }
            retry::pause(PAUSE_AFTER_DETACHING).await;
        }
    }
}
