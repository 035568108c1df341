//! Runs a task for each simulated machine, for as long as it has a record.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;
use stockman_agent::retry;
use stockman_api::{Fault, FaultKind, Instance, MachineId, MachineUid};
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    agent,
    kubelet::Kubelet,
    node::NodeFacts,
    pods::{self, RunningNodes},
    records::Records,
};
use crate::{Manager, Result};

/// The time between two machines' boots after a restart, so that they do not all call at once.
const BOOT_SPACING: Duration = Duration::from_millis(4);
/// A machine whose Machine is unknown asks again this often, until it is swept up as an orphan.
const ASK_FOR_ORDER_EVERY: Duration = Duration::from_secs(3);
/// The kubelets of a cluster share a client, which opens a connection for each request under way.
const CONCURRENT_KUBELETS: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Boot {
    First,
    /// Its Node may exist already.
    Resumed,
}

pub struct Machines {
    pub records: Arc<Records>,
    manager: OnceLock<Arc<dyn Manager>>,
    /// By namespace.
    clusters: Mutex<BTreeMap<String, RunningCluster>>,
    /// One permit for each agent that the manager has file descriptors for.
    connections: Arc<Semaphore>,
    most_machines: usize,
}

struct RunningCluster {
    machines: BTreeMap<MachineUid, AbortOnDropHandle<()>>,
    nodes: Arc<RunningNodes>,
    turns: Arc<Semaphore>,
    _pods: AbortOnDropHandle<()>,
}

impl RunningCluster {
    fn start(manager: &Arc<dyn Manager>, namespace: &str) -> Self {
        let nodes = Arc::<RunningNodes>::default();
        let pods = pods::run(manager.clone(), namespace.to_owned(), nodes.clone());
        Self {
            machines: BTreeMap::new(),
            nodes,
            turns: Arc::new(Semaphore::new(CONCURRENT_KUBELETS)),
            _pods: AbortOnDropHandle::new(tokio::spawn(pods)),
        }
    }
}

/// Both ends of an agent's connection are in this process, and a quarter of its file descriptors
/// stay free for everything else.
fn most_machines(open_files: u64) -> usize {
    usize::try_from(open_files / 8 * 3).unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS)
}

impl Machines {
    pub fn new(records: Records) -> Self {
        let open_files = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        Self::with_open_files(records, open_files)
    }

    fn with_open_files(records: Records, open_files: u64) -> Self {
        let most_machines = most_machines(open_files);
        Self {
            records: Arc::new(records),
            manager: OnceLock::new(),
            clusters: Mutex::default(),
            connections: Arc::new(Semaphore::new(most_machines)),
            most_machines,
        }
    }

    pub fn attach(&self, manager: &Arc<dyn Manager>) {
        self.manager.get_or_init(|| manager.clone());
    }

    pub fn ensure_room(&self) -> Result<()> {
        if self.records.count() < self.most_machines {
            return Ok(());
        }
        let message = format!(
            "the manager's limit of open files allows {} simulated machines; \
             raise it with `ulimit -n` or LimitNOFILE, and restart the manager",
            self.most_machines
        );
        Err(Fault::new(FaultKind::NoCapacity, message))
    }

    /// Boots those of the machines that do not run.
    pub fn ensure_running<'a>(
        &self,
        machines: impl IntoIterator<Item = &'a MachineId>,
        boot: Boot,
    ) {
        let Some(manager) = self.manager.get() else { return };
        let mut clusters = self.clusters.lock();
        let mut delay = Duration::ZERO;
        for machine in machines {
            let task = clusters
                .get(&machine.namespace)
                .and_then(|cluster| cluster.machines.get(&machine.uid));
            if task.is_some_and(|task| !task.is_finished()) {
                continue;
            }
            // The record is read under the lock, since the machine may have been deleted or rebooted
            // since it was listed.
            let Some(instance) = self.records.instance(machine) else { continue };
            let cluster = clusters
                .entry(machine.namespace.clone())
                .or_insert_with(|| RunningCluster::start(manager, &machine.namespace));
            let simulated = SimulatedMachine {
                manager: manager.clone(),
                records: self.records.clone(),
                connections: self.connections.clone(),
                turns: cluster.turns.clone(),
                instance,
            };
            let task = AbortOnDropHandle::new(tokio::spawn(simulated.run(boot, delay)));
            cluster.machines.insert(machine.uid.clone(), task);
            cluster.nodes.insert(machine);
            if boot == Boot::Resumed {
                cluster.nodes.resumed.notify_one();
            }
            delay += BOOT_SPACING;
        }
    }

    /// Returns once the machine's agent and kubelet have ended.
    pub async fn halt(&self, machine: &MachineId) {
        if let Some(task) = self.forget(machine) {
            task.abort();
            task.await.ok();
        }
    }

    fn forget(&self, machine: &MachineId) -> Option<AbortOnDropHandle<()>> {
        let mut clusters = self.clusters.lock();
        let cluster = clusters.get_mut(&machine.namespace)?;
        let task = cluster.machines.remove(&machine.uid)?;
        cluster.nodes.remove(machine);
        if cluster.machines.is_empty() {
            clusters.remove(&machine.namespace);
        }
        Some(task)
    }
}

struct SimulatedMachine {
    manager: Arc<dyn Manager>,
    records: Arc<Records>,
    connections: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    instance: Instance,
}

impl SimulatedMachine {
    async fn run(self, boot: Boot, delay: Duration) {
        let Self { manager, records, connections, turns, instance } = self;
        tokio::time::sleep(delay).await;
        let order = loop {
            match manager.order(&instance.owner.machine) {
                Ok(order) => break order,
                Err(_) => retry::pause(ASK_FOR_ORDER_EVERY).await,
            }
        };
        let (node_configs, mut node_config) = watch::channel(None);
        let agent = async {
            let _connection = connections.acquire().await;
            agent::run(&records, order.user_data, node_configs).await
        };
        let facts = NodeFacts::new(instance, &order.resolved_spec);
        // As on a real machine, the kubelet carries on whether or not the agent gets through.
        let kubelet = async {
            if boot == Boot::First {
                node_config.wait_for(Option::is_some).await.ok();
            }
            Kubelet::new(manager, turns, facts, node_config).run().await
        };
        tokio::join!(agent, kubelet);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{sim::records::Record, testing::owner};

    #[test]
    fn machines_never_take_the_managers_last_file_descriptors() {
        let home = tempfile::tempdir().unwrap();
        let machines = Machines::with_open_files(Records::new(home.path().join("sim")).unwrap(), 8);
        let site = crate::testing::site("sim");
        for name in ["a", "b", "c"] {
            machines.ensure_room().unwrap();
            let record = |address| Record {
                site: None,
                key: None,
                instance: Instance {
                    provider_id: name.into(),
                    owner: owner(name),
                    address,
                    created: Default::default(),
                    power: stockman_api::Power::Stopped,
                },
            };
            machines.records.add(site.spec.subnet(None).unwrap(), record).unwrap();
        }
        let refusal = machines.ensure_room().unwrap_err();
        assert_eq!(refusal.kind, FaultKind::NoCapacity);
        assert!(refusal.message.contains("allows 3 simulated machines"));
    }
}
