//! How long a command waits, and for what. Time is paused.

use std::time::Duration;

use jiff::SignedDuration;
use serde_json::{Value, json};
use stockman_api::{Kind, NodePool, ObjectKey, ScopeKey, keys};
use tokio::time::{Instant, sleep};

use super::{fixtures::*, harness::Harness};
use crate::{
    cli::WaitLimit,
    errors::explain,
    wait::{self, Goal},
};

async fn with_pool(patch: Value) -> Harness {
    let harness = Harness::empty().await;
    put_pool(&harness, patch);
    harness
}

fn put_pool(harness: &Harness, patch: Value) {
    harness.store.put(&with(pool("demo", "workers"), patch));
}

/// Waits a minute at most for the pool, and runs `event` after five seconds. Returns the whole
/// seconds that it took, and the last line that was printed.
async fn wait_for(harness: &Harness, goal: Goal, event: impl FnOnce()) -> (u64, String) {
    let keys = [ObjectKey {
        kind: Kind::NodePool,
        scope: ScopeKey::namespaced("demo"),
        name: "workers".into(),
    }];
    let limit = WaitLimit { timeout: SignedDuration::from_secs(60) };
    let started = Instant::now();
    let waiting = async {
        let result = wait::until(&harness.session(), goal, &keys, limit).await;
        (started.elapsed().as_secs(), result.err().map(|error| explain(&error)))
    };
    let later = async {
        sleep(Duration::from_secs(5)).await;
        event();
    };
    let ((seconds, error), ()) = tokio::join!(waiting, later);
    (seconds, harness.printed(&error.unwrap_or_default()).lines().last().unwrap().to_owned())
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_at_its_timeout_with_the_last_cause() {
    let harness = with_pool(waiting("Scaling", "1 of 2")).await;
    let message =
        "nodepool/workers is still waiting after 1m, and the manager keeps trying: 1 of 2";
    assert_eq!(wait_for(&harness, Goal::Ready, || ()).await, (60, message.into()));
}

#[tokio::test(start_paused = true)]
async fn a_status_about_an_earlier_generation_is_not_believed() {
    let observed = |seen: u32| json!({ "status": { "observedGeneration": seen } });
    let harness = with_pool(observed(0)).await;
    let ended = wait_for(&harness, Goal::Ready, || put_pool(&harness, observed(1))).await;
    assert_eq!(ended, (5, "! nodepool/workers: ready".into()));
}

#[tokio::test(start_paused = true)]
async fn an_old_error_gets_time_for_a_retry_and_a_new_one_does_not() {
    let harness = with_pool(failing("no quota")).await;
    assert_eq!(
        wait_for(&harness, Goal::Ready, || ()).await,
        (12, "nodepool/workers: no quota".into())
    );
    let ended = wait_for(&harness, Goal::Ready, || put_pool(&harness, ready())).await;
    assert_eq!(ended, (5, "! nodepool/workers: ready".into()));

    put_pool(&harness, waiting("Scaling", "1 of 2"));
    let ended = wait_for(&harness, Goal::Ready, || put_pool(&harness, failing("no image"))).await;
    assert_eq!(ended, (6, "nodepool/workers: no image".into()));
}

#[tokio::test(start_paused = true)]
async fn what_is_up_to_the_user_ends_the_wait_with_a_note() {
    let harness = with_pool(waiting("Paused", "it is paused")).await;
    assert_eq!(
        wait_for(&harness, Goal::Ready, || ()).await,
        (0, "! nodepool/workers: it is paused".into())
    );
}

#[tokio::test(start_paused = true)]
async fn an_object_has_gone_once_another_has_its_name() {
    let leaving = json!({ "metadata": { "uid": "first", "deletionTimestamp": LONG_AGO, "finalizers": [keys::FINALIZER] } });
    let harness = with_pool(with(leaving, waiting("Paused", "it is paused"))).await;
    let replace = || {
        harness.store.remove::<NodePool>("demo/workers");
        put_pool(&harness, json!({ "metadata": { "uid": "second" } }));
    };
    assert_eq!(
        wait_for(&harness, Goal::Gone, replace).await,
        (5, "! nodepool/workers: gone".into())
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_cannot_succeed_ends_early() {
    let harness = with_pool(waiting("Scaling", "1 of 2")).await;
    let ended =
        wait_for(&harness, Goal::Ready, || harness.store.remove::<NodePool>("demo/workers")).await;
    assert_eq!(ended, (6, "nodepool/workers: it was deleted".into()));

    put_pool(&harness, waiting("Scaling", "1 of 2"));
    let stopped =
        "the manager has stopped; see @home/logs/manager.log, then run `stockman up` to carry on";
    assert_eq!(
        wait_for(&harness, Goal::Ready, || harness.stop_manager()).await,
        (5, stopped.into())
    );

    harness.pause_store();
    let (seconds, message) = wait_for(&harness, Goal::Ready, || ()).await;
    assert!(seconds == 0 && message.ends_with("run `stockman restore store`"), "{message}");
}
