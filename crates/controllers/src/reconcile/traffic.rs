//! Large plans share a few lanes to the store, and stand aside for a user's small change.

use std::{sync::Arc, time::Duration};

use stockman_api::{ObjectKey, ScopeKey};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, watch},
    time::{Instant, sleep, timeout},
};

/// Enough to keep an API server busy. More would only lengthen the wait of everyone else.
pub const LANES: usize = 24;
const LONGEST_WAY: Duration = Duration::from_secs(2);

pub struct Traffic {
    lanes: Semaphore,
    /// The pool that has the right of way.
    way: watch::Sender<Option<ObjectKey>>,
    turn: Arc<Semaphore>,
}

impl Default for Traffic {
    fn default() -> Self {
        let turn = Arc::new(Semaphore::new(1));
        Self { lanes: Semaphore::new(LANES), way: watch::Sender::new(None), turn }
    }
}

impl Traffic {
    /// Gives the pool the right of way, until it is given back.
    pub fn give_way(&self, pool: ObjectKey) {
        self.way.send_replace(Some(pool));
    }

    /// The same for a limited time. Large plans keep at least half of the time, however many small changes come.
    pub fn give_way_briefly(&self, pool: ObjectKey) {
        let Ok(turn) = self.turn.clone().try_acquire_owned() else { return };
        self.give_way(pool);
        let way = self.way.clone();
        let began = Instant::now();
        tokio::spawn(async move {
            timeout(LONGEST_WAY, way.subscribe().wait_for(Option::is_none)).await.ok();
            way.send_replace(None);
            sleep(began.elapsed()).await;
            drop(turn);
        });
    }

    /// The pool of that namespace which has the right of way.
    pub fn priority_pool(&self, scope: &ScopeKey) -> Option<ObjectKey> {
        self.way.borrow().clone().filter(|pool| pool.scope == *scope)
    }

    pub fn give_back(&self, pool: &ObjectKey) {
        self.way.send_if_modified(|way| way.take_if(|holder| holder == pool).is_some());
    }

    /// Waits for one of a cluster's `lanes`, and then until no pool has the right of way.
    pub async fn cluster_lane(&self, lanes: Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
        let lane = lanes.acquire_owned().await.ok();
        self.until(Option::is_none).await;
        lane
    }

    pub async fn until_priority_in(&self, scope: &ScopeKey) {
        self.until(|way| way.as_ref().is_some_and(|pool| pool.scope == *scope)).await;
    }

    async fn until(&self, holds: impl FnMut(&Option<ObjectKey>) -> bool) {
        self.way.subscribe().wait_for(holds).await.ok();
    }

    /// `None` when that namespace is to drop the rest of its plan, and make one for its small pool.
    pub async fn lane(&self, scope: &ScopeKey) -> Option<SemaphorePermit<'_>> {
        self.until(|way| way.as_ref().is_none_or(|pool| pool.scope == *scope)).await;
        self.lanes.acquire().await.ok().filter(|_| self.priority_pool(scope).is_none())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use stockman_api::Kind;

    use super::*;

    #[tokio::test]
    async fn large_plans_wait_for_one_small_change_and_then_get_their_turn() {
        let pool = |name: &str| ObjectKey {
            kind: Kind::NodePool,
            scope: ScopeKey::namespaced("a"),
            name: name.into(),
        };
        let traffic = Traffic::default();
        let has_lane = |namespace| {
            traffic.lane(&ScopeKey::namespaced(namespace)).now_or_never().map(|lane| lane.is_some())
        };
        traffic.give_way_briefly(pool("first"));
        assert_eq!((has_lane("a"), has_lane("b")), (Some(false), None));

        traffic.give_back(&pool("first"));
        traffic.give_way_briefly(pool("second"));
        assert_eq!((has_lane("a"), has_lane("b")), (Some(true), Some(true)));
    }
}
