//! What the manager has done, on its way to the store's Events. The log has all of it.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use parking_lot::Mutex;
use stockman_api::ScopeKey;
use stockman_store::events::{MOST_FAILURES, MOST_STEPS};
use tokio::sync::Notify;

const LONGEST_FAULT: usize = 500;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub at: Timestamp,
    /// As kubectl spells it, if it is one of the store's objects.
    pub object: String,
    /// A verb of the store's, a task's name, or `Stalled`.
    pub step: String,
    pub fault: Option<String>,
}

/// Holds no more of a scope's events than the store would keep, however fast they come.
#[derive(Default)]
pub struct UnsentEvents {
    /// By scope, and whether they are failures.
    queues: Mutex<BTreeMap<(ScopeKey, bool), VecDeque<Event>>>,
    added: Notify,
}

impl UnsentEvents {
    pub fn add(&self, scope: &ScopeKey, mut event: Event) {
        event.fault = event.fault.map(|fault| fault.chars().take(LONGEST_FAULT).collect());
        let is_failure = event.fault.is_some();
        let mut queues = self.queues.lock();
        let queue = queues.entry((scope.clone(), is_failure)).or_default();
        if queue.len() >= if is_failure { MOST_FAILURES } else { MOST_STEPS } {
            queue.pop_front();
        }
        queue.push_back(event);
        self.added.notify_one();
    }

    /// Waits until there are some, and returns the oldest few of each scope.
    pub async fn take(&self, most_of_each: usize) -> Vec<(ScopeKey, Event)> {
        loop {
            let mut taken = Vec::new();
            self.queues.lock().retain(|(scope, _), queue| {
                let oldest = queue.drain(..queue.len().min(most_of_each));
                taken.extend(oldest.map(|event| (scope.clone(), event)));
                !queue.is_empty()
            });
            if !taken.is_empty() {
                return taken;
            }
            self.added.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_flood_of_steps_keeps_its_latest_and_crowds_out_no_failure() {
        let unsent = UnsentEvents::default();
        let event = |number: usize, fault| Event {
            at: Timestamp::UNIX_EPOCH,
            object: number.to_string(),
            step: "Create".to_owned(),
            fault,
        };
        unsent.add(&ScopeKey::Global, event(0, Some("x".repeat(9000))));
        (1..=5000).for_each(|number| unsent.add(&ScopeKey::Global, event(number, None)));
        let taken: Vec<Event> = unsent.take(1).await.into_iter().map(|(_, own)| own).collect();
        let failure = event(0, Some("x".repeat(LONGEST_FAULT)));
        assert_eq!(taken, [event(5001 - MOST_STEPS, None), failure]);
        assert_eq!(unsent.take(usize::MAX).await.len(), MOST_STEPS - 1);
    }
}
