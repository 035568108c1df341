//! Bounds a listener's connections whose caller is not known yet.
//!
//! Refusing new ones would let anyone lock out the rest by holding idle connections. So at the bound,
//! the oldest of the address that has the most makes way.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

pub const MOST_STRANGERS: usize = 1024;
/// After a restart thousands of agents call at once, and must not cut each other's handshakes short.
const GRACE: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// For each address, its connections by number, which is the order of their arrival.
type Waiting = BTreeMap<IpAddr, BTreeMap<u64, (Instant, CancellationToken)>>;

pub struct Strangers {
    room: Arc<Semaphore>,
    waiting: Arc<Mutex<Waiting>>,
    arrivals: u64,
}

/// Dropped once the caller is known, or the connection has ended.
pub struct Place {
    /// Cancelled when the connection has to make way.
    pub evicted: CancellationToken,
    address: IpAddr,
    number: u64,
    waiting: Arc<Mutex<Waiting>>,
    _room: Option<OwnedSemaphorePermit>,
}

impl Strangers {
    pub fn new(most: usize) -> Self {
        Self { room: Arc::new(Semaphore::new(most)), waiting: Arc::default(), arrivals: 0 }
    }

    /// Waits until there is room. Meanwhile new connections stay in the kernel's queue.
    pub async fn enter(&mut self, address: IpAddr) -> Place {
        let room = loop {
            if self.room.available_permits() == 0 {
                self.evict_one();
            }
            if let Ok(room) = timeout(LOOK_AGAIN, self.room.clone().acquire_owned()).await {
                break room.ok();
            }
        };
        self.arrivals += 1;
        let (number, evicted) = (self.arrivals, CancellationToken::new());
        let entry = (Instant::now(), evicted.clone());
        self.waiting.lock().entry(address).or_default().insert(number, entry);
        Place { evicted, address, number, waiting: self.waiting.clone(), _room: room }
    }

    fn evict_one(&self) {
        let mut waiting = self.waiting.lock();
        let busiest = waiting.values_mut().max_by_key(|connections| {
            (connections.len(), connections.keys().next().copied().map(std::cmp::Reverse))
        });
        if let Some(oldest) = busiest.and_then(BTreeMap::first_entry)
            && oldest.get().0.elapsed() >= GRACE
        {
            oldest.remove().1.cancel();
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut waiting = self.waiting.lock();
        let connections = waiting.entry(self.address).or_default();
        connections.remove(&self.number);
        if connections.is_empty() {
            waiting.remove(&self.address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn at_the_bound_the_oldest_of_the_busiest_address_makes_way_after_its_grace() {
        let [quiet, busy] = [1, 2].map(|last| IpAddr::from([192, 0, 2, last]));
        let mut strangers = Strangers::new(3);
        let began = Instant::now();
        let first = strangers.enter(quiet).await;
        let oldest = strangers.enter(busy).await;
        let newer = strangers.enter(busy).await;
        let closes = async move {
            oldest.evicted.cancelled().await;
            drop(oldest)
        };
        let (last, ()) = tokio::join!(strangers.enter(quiet), closes);
        assert_eq!(began.elapsed().as_secs(), GRACE.as_secs());
        assert!(!first.evicted.is_cancelled() && !newer.evicted.is_cancelled());

        drop([first, newer, last]);
        assert!(strangers.waiting.lock().is_empty());
        assert_eq!(strangers.room.available_permits(), 3);
    }
}
