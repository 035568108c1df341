//! Large plans share a few lanes to the store, and stand aside for a user's small change.

use std::{sync::Arc, time::Duration};

use stockman_api::ObjectKey;
use tokio::{
    sync::{Semaphore, SemaphorePermit, watch},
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

impl Traffic {
    pub fn new() -> Self {
        let turn = Arc::new(Semaphore::new(1));
        Self { lanes: Semaphore::new(LANES), way: watch::Sender::new(None), turn }
    }

    /// Large plans keep at least half of the time, however many small changes come.
    pub fn clear_way(&self, pool: ObjectKey) {
        let Ok(turn) = self.turn.clone().try_acquire_owned() else { return };
        let (way, began) = (self.way.clone(), Instant::now());
        way.send_replace(Some(pool));
        tokio::spawn(async move {
            timeout(LONGEST_WAY, way.subscribe().wait_for(Option::is_none)).await.ok();
            way.send_replace(None);
            sleep(began.elapsed()).await;
            drop(turn);
        });
    }

    /// The pool of that namespace which has the right of way.
    pub fn first_in(&self, namespace: &str) -> Option<ObjectKey> {
        self.way.borrow().clone().filter(|pool| pool.namespace == namespace)
    }

    pub fn give_back(&self, pool: &ObjectKey) {
        self.way.send_if_modified(|way| way.take_if(|own| own == pool).is_some());
    }

    pub async fn until_clear(&self) {
        self.until(Option::is_none).await;
    }

    pub async fn until_first_in(&self, namespace: &str) {
        self.until(|way| way.as_ref().is_some_and(|pool| pool.namespace == namespace)).await;
    }

    async fn until(&self, holds: impl FnMut(&Option<ObjectKey>) -> bool) {
        self.way.subscribe().wait_for(holds).await.ok();
    }

    /// `None` when that namespace is to drop the rest of its plan, and make one for its small pool.
    pub async fn lane(&self, namespace: &str) -> Option<SemaphorePermit<'_>> {
        self.until(|way| way.as_ref().is_none_or(|pool| pool.namespace == namespace)).await;
        self.lanes.acquire().await.ok().filter(|_| self.first_in(namespace).is_none())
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
            namespace: "a".into(),
            name: name.into(),
        };
        let traffic = Traffic::new();
        let has_lane = |namespace| traffic.lane(namespace).now_or_never().map(|own| own.is_some());
        traffic.clear_way(pool("first"));
        assert_eq!((has_lane("a"), has_lane("b")), (Some(false), None));

        traffic.give_back(&pool("first"));
        traffic.clear_way(pool("second"));
        assert_eq!((has_lane("a"), has_lane("b")), (Some(true), Some(true)));
    }
}
