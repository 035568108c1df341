//! Tells one namespace's loop and its agents that something has changed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

/// Working out a node configuration reads all of the cluster's Machines. So after a change that may
/// concern every agent, they are told in turn, this far apart.
const AGENT_SPACING: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Changes {
    for_planner: Notify,
    /// Most changes concern no agent or one, and a cluster has thousands, so they are told apart.
    for_all_agents: watch::Sender<()>,
    /// By Machine name, for as long as its agent waits.
    for_one_agent: Mutex<HashMap<String, watch::Sender<()>>>,
    agents_turn: tokio::sync::Mutex<()>,
}

impl Changes {
    /// Returns at once if something has changed since it last returned. It has a single waiter.
    pub async fn until_worth_planning(&self) {
        self.for_planner.notified().await;
    }

    pub fn subscribe_agent(self: &Arc<Self>, machine: &str) -> NodeConfigChanges {
        NodeConfigChanges {
            own: self.for_one_agent.lock().entry(machine.to_owned()).or_default().subscribe(),
            shared: self.for_all_agents.subscribe(),
            awaits_turn: false,
            machine: machine.to_owned(),
            changes: self.clone(),
        }
    }

    pub(crate) fn wake_planner(&self) {
        self.for_planner.notify_one();
    }

    pub(crate) fn wake_agents(&self) {
        self.for_all_agents.send_replace(());
    }

    pub(crate) fn wake_agent(&self, machine: &str) {
        if let Some(agent) = self.for_one_agent.lock().get(machine) {
            agent.send_replace(());
        }
    }
}

/// One agent's subscription.
pub struct NodeConfigChanges {
    own: watch::Receiver<()>,
    shared: watch::Receiver<()>,
    awaits_turn: bool,
    machine: String,
    changes: Arc<Changes>,
}

impl NodeConfigChanges {
    /// Returns when the machine's node configuration may have changed. Cancelling it loses nothing.
    pub async fn changed(&mut self) {
        let in_turn = async {
            if !self.awaits_turn {
                self.shared.changed().await.ok();
                self.awaits_turn = true;
            }
            let _turn = self.changes.agents_turn.lock().await;
            tokio::time::sleep(AGENT_SPACING).await;
        };
        tokio::select! {
            _ = self.own.changed() => {}
            () = in_turn => {}
        }
        self.awaits_turn = false;
        self.own.mark_unchanged();
        self.shared.mark_unchanged();
    }
}

#[cfg(test)]
impl NodeConfigChanges {
    pub fn has_changed(&self) -> bool {
        self.own.has_changed().unwrap() || self.shared.has_changed().unwrap()
    }
}

impl Drop for NodeConfigChanges {
    fn drop(&mut self) {
        let mut waiting = self.changes.for_one_agent.lock();
        // The receiver is let go under the lock, so that the last of two subscribers sees that it is.
        self.own = self.shared.clone();
        if waiting.get(&self.machine).is_some_and(watch::Sender::is_closed) {
            waiting.remove(&self.machine);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::time::{Instant, timeout};

    use super::*;

    async fn is_woken(agent: &mut NodeConfigChanges) -> bool {
        timeout(Duration::from_secs(1), agent.changed()).await.is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_of_one_machine_wakes_its_agent_alone() {
        let changes = Arc::<Changes>::default();
        let [mut a, mut b] = ["a", "b"].map(|name| changes.subscribe_agent(name));
        drop(changes.subscribe_agent("a"));
        changes.wake_agent("a");
        assert_eq!([is_woken(&mut a).await, is_woken(&mut b).await], [true, false]);
        assert!(!is_woken(&mut a).await);

        drop((a, b));
        assert!(changes.for_one_agent.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn all_agents_are_told_in_turn_even_if_their_wait_is_interrupted() {
        let changes = Arc::<Changes>::default();
        let [mut a, mut b] = ["a", "b"].map(|name| changes.subscribe_agent(name));
        changes.wake_agents();
        assert_eq!(a.changed().now_or_never(), None);
        let began = Instant::now();
        assert_eq!(tokio::join!(is_woken(&mut a), is_woken(&mut b)), (true, true));
        assert!(began.elapsed() >= AGENT_SPACING * 2);
        assert!(!is_woken(&mut b).await);
    }
}
