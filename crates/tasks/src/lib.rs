//! Background tasks that survive their own panics.
//!
//! Tokio ends a task that panics and tells only whoever awaits it. Nobody awaits a loop that is meant
//! to run for ever, so without this it would stop for good and without a word.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Longer than the longest pause, so a task that keeps panicking never seems well in between.
const RECOVERED_AFTER: Duration = Duration::from_secs(15);

static PANICS: AtomicU64 = AtomicU64::new(0);
/// When each essential task last panicked.
static LAST_PANICS: Mutex<BTreeMap<&'static str, Instant>> = Mutex::new(BTreeMap::new());

/// Has every panic of this process logged and counted, wherever it happens.
pub fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        PANICS.fetch_add(1, Relaxed);
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        tracing::error!("panicked at {place}: {}", panic.payload_as_str().unwrap_or("no message"));
    }));
}

pub fn panics() -> u64 {
    PANICS.load(Relaxed)
}

/// An essential task that has panicked lately, if there is one.
pub fn failing() -> Option<&'static str> {
    LAST_PANICS.lock().iter().find(|(_, at)| at.elapsed() < RECOVERED_AFTER).map(|(name, _)| *name)
}

/// `None` if it panicked.
pub async fn catch<T>(work: impl Future<Output = T>) -> Option<T> {
    AssertUnwindSafe(work).catch_unwind().await.ok()
}

/// Runs a task that serves one cluster, Site or program, and starts it again whenever it panics.
pub fn supervise<F>(name: &'static str, start: impl FnMut() -> F + Send + 'static) -> JoinHandle<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    tokio::spawn(repeat(name, false, start))
}

/// The same for a task without which the whole process is not ready.
pub fn supervise_essential<F>(
    name: &'static str,
    start: impl FnMut() -> F + Send + 'static,
) -> JoinHandle<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    tokio::spawn(repeat(name, true, start))
}

async fn repeat<F>(name: &'static str, is_essential: bool, mut start: impl FnMut() -> F)
where
    F: Future<Output = ()>,
{
    let mut pause = FIRST_PAUSE;
    loop {
        let began = Instant::now();
        if catch(async { start().await }).await.is_some() {
            return;
        }
        if is_essential {
            LAST_PANICS.lock().insert(name, Instant::now());
        }
        if began.elapsed() > RECOVERED_AFTER {
            pause = FIRST_PAUSE;
        }
        tracing::error!("the task that {name} has panicked, and starts again");
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn panics_twice(starts: &Arc<AtomicU64>) -> impl FnMut() -> futures::future::Ready<()> + use<> {
        let starts = starts.clone();
        move || {
            assert!(starts.fetch_add(1, Relaxed) >= 2, "on purpose");
            futures::future::ready(())
        }
    }

    #[tokio::test]
    async fn a_panic_is_counted_and_restarted_and_only_an_essential_task_makes_the_process_unready()
    {
        log_panics();
        let starts = Arc::default();
        supervise("serves one cluster", panics_twice(&starts)).await.unwrap();
        let after_one = (starts.load(Relaxed), panics(), failing());
        supervise_essential("watches the store", panics_twice(&Arc::default())).await.unwrap();
        drop(std::panic::take_hook());
        assert_eq!(after_one, (3, 2, None));
        assert_eq!((panics(), failing()), (4, Some("watches the store")));
    }
}
