//! Runs the manager's futures on one thread, in an order that the seed decides.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    task::{Poll, Waker},
};

use futures::{
    executor::{LocalPool, LocalSpawner},
    task::LocalSpawnExt,
};

pub struct Executor {
    pool: RefCell<LocalPool>,
    spawner: LocalSpawner,
    round: Cell<u64>,
    /// Counts the batches of calls that have been let go.
    batch: Cell<u64>,
    sleepers: RefCell<Vec<Waker>>,
    callers: RefCell<Vec<Waker>>,
}

impl Executor {
    pub fn new() -> Self {
        let pool = LocalPool::new();
        Self {
            spawner: pool.spawner(),
            pool: RefCell::new(pool),
            round: Cell::new(0),
            batch: Cell::new(0),
            sleepers: RefCell::default(),
            callers: RefCell::default(),
        }
    }

    /// Ends every future where it stands.
    pub fn crash(&self) {
        drop(self.pool.take());
    }

    pub fn spawn(&self, future: impl Future<Output = ()> + 'static) {
        self.spawner.spawn_local(future).unwrap();
    }

    /// Even the shortest sleep lasts until the next round, so the world moves between two passes.
    pub async fn sleep_until(&self, is_due: impl Fn() -> bool) {
        let round = self.round.get();
        wait(&self.sleepers, || self.round.get() > round && is_due()).await;
    }

    /// Lets calls that are made together reach the world in any order.
    pub async fn take_turns(&self) {
        let batch = self.batch.get();
        wait(&self.callers, || self.batch.get() > batch).await;
    }

    /// Runs everything as far as it can go. Returns true if any call was made.
    pub fn run_round(&self, shuffle: impl Fn(&mut [Waker])) -> bool {
        self.round.set(self.round.get() + 1);
        let first_batch = self.batch.get();
        let mut waiting = self.sleepers.take();
        loop {
            shuffle(&mut waiting);
            waiting.into_iter().for_each(Waker::wake);
            self.pool.borrow_mut().run_until_stalled();
            waiting = self.callers.take();
            if waiting.is_empty() {
                return self.batch.get() > first_batch;
            }
            self.batch.set(self.batch.get() + 1);
        }
    }
}

async fn wait(queue: &RefCell<Vec<Waker>>, is_over: impl Fn() -> bool) {
    poll_fn(|context| {
        if is_over() {
            return Poll::Ready(());
        }
        queue.borrow_mut().push(context.waker().clone());
        Poll::Pending
    })
    .await;
}
