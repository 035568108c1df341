//! Background tasks that survive their own panics.
//!
//! Tokio ends a task that panics and tells only whoever awaits it. Nobody awaits a loop that is meant
//! to run for ever, so without this it would stop for good and without a word.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{task::JoinHandle, time::Instant};

/// Jitter adds up to as much again, so the longest pause before a restart is 10 seconds.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .with_jitter()
    .without_max_times();
/// This exceeds the longest pause, so a task that keeps panicking never seems well in between.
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

/// Runs `work`, and returns `None` if it panicked.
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

/// Does what [`supervise`] does, for a task without which the whole process is not ready.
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
    let mut pauses = BACKOFF.build();
    loop {
        let began = Instant::now();
        if catch(async { start().await }).await.is_some() {
            return;
        }
        if is_essential {
            LAST_PANICS.lock().insert(name, Instant::now());
        }
        if began.elapsed() > RECOVERED_AFTER {
            pauses = BACKOFF.build();
        }
        tracing::error!("the task that {name} has panicked, and starts again");
        tokio::time::sleep(pauses.next().unwrap_or_default()).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    type Starts = Arc<Mutex<Vec<Instant>>>;

    /// Each run panics after the next of these numbers of seconds. The run after the last ends well.
    fn panics_after(
        seconds: &'static [u64],
        starts: &Starts,
    ) -> impl FnMut() -> futures::future::BoxFuture<'static, ()> + use<> {
        let starts = starts.clone();
        move || {
            let lifetime = seconds.get(starts.lock().len());
            starts.lock().push(Instant::now());
            Box::pin(async move {
                if let Some(&lifetime) = lifetime {
                    tokio::time::sleep(Duration::from_secs(lifetime)).await;
                    panic!("on purpose");
                }
            })
        }
    }

    /// This is one test because the hook and the counters belong to the whole process.
    #[tokio::test(start_paused = true)]
    async fn a_task_that_panics_is_counted_and_restarted_after_a_growing_pause() {
        const LIFETIMES: &[u64] = &[0, 0, 0, 0, 0, 0, 0, 14, 16];
        log_panics();
        let starts = Starts::default();
        supervise("serves one cluster", panics_after(LIFETIMES, &starts)).await.unwrap();
        let after_ordinary = (panics(), failing());
        let essential = panics_after(&[0], &Starts::default());
        supervise_essential("watches the store", essential).await.unwrap();
        drop(std::panic::take_hook());

        assert_eq!(after_ordinary, (9, None));
        let starts = starts.lock().clone();
        // Only the run of 16 seconds counts as a recovery, after which the pauses start again.
        for (run, least) in
            [100, 200, 400, 800, 1600, 3200, 5000, 5000, 100].into_iter().enumerate()
        {
            let pause = starts[run + 1] - starts[run] - Duration::from_secs(LIFETIMES[run]);
            assert!((least..=2 * least + 2).contains(&pause.as_millis()), "{run}: {pause:?}");
        }

        tokio::time::sleep(Duration::from_secs(14)).await;
        assert_eq!((panics(), failing()), (10, Some("watches the store")));
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(failing(), None);
    }
}
