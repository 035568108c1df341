//! Waits for objects to be ready or gone, and shows what each is waiting for.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail};
use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;
use stockman_api::{Condition, Conditions, Kind, NodePool, Object, ObjectKey, keys};
use tokio::time::Instant;

use crate::{cli::WaitLimit, progress::Progress, session::Session, target, terminal::note};

const POLL: Duration = Duration::from_millis(100);
/// An error has to last this long, since objects that are applied together arrive one by one.
const SETTLING: Duration = Duration::from_secs(1);
/// For an error that was there before the wait began: long enough for the manager to try again.
const RETRYING: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Ready,
    /// The manager has looked at it, whatever it found.
    Seen,
    Adopted,
    /// A Cluster has replaced all that the leak in its annotation has touched.
    LeakClosed,
    Asleep,
    /// Its control plane serves again. Its pools may need longer.
    Awake,
    Gone,
    /// A Machine is gone, or its pool will not replace it for now.
    Replaced,
}

enum State {
    Reached,
    /// Nothing more happens until the user does something that was always going to be theirs to do.
    UpToTheUser(String),
    Waiting(String),
    Stuck(String),
}

fn state(object: Option<DynamicObject>, goal: Goal) -> State {
    let Some(object) = object else {
        return if matches!(goal, Goal::Gone | Goal::Replaced) {
            State::Reached
        } else {
            State::Stuck("it was deleted".to_owned())
        };
    };
    let status = &object.data["status"];
    let current = status["observedGeneration"]
        .as_i64()
        .is_none_or(|seen| Some(seen) == object.metadata.generation);
    let conditions = Conditions::deserialize(&status["conditions"]).unwrap_or_default();
    let deleting = object.metadata.deletion_timestamp.is_some();
    let leak = &status["leak"];
    let is_leak_closed = leak["closed"] == true
        && object.annotations().get(keys::LEAK).is_some_and(|id| leak["id"] == **id);
    // A template's pools are not among the objects that were named, and this condition speaks of them.
    let of_template = conditions
        .get(Condition::TEMPLATE_APPLIED)
        .filter(|_| status["template"]["applied"] == false);
    let ready = conditions
        .get(Condition::READY)
        .map(|own| of_template.filter(|_| own.holds()).unwrap_or(own));
    match ready.filter(|_| current).cloned() {
        Some(ready) if goal == Goal::Asleep && ready.reason == "Hibernated" => State::Reached,
        Some(_) if goal == Goal::Awake && status["hibernation"].is_null() => State::Reached,
        Some(_) if goal == Goal::Seen => State::Reached,
        _ if goal == Goal::Adopted && conditions.holds(keys::ADOPTED) => State::Reached,
        _ if goal == Goal::LeakClosed && is_leak_closed => State::Reached,
        Some(ready) if ready.needs_attention() => State::Stuck(ready.message),
        Some(ready)
            if ready.is_up_to_the_user()
                && !deleting
                && !matches!(goal, Goal::LeakClosed | Goal::Asleep | Goal::Awake) =>
        {
            State::UpToTheUser(ready.message)
        }
        Some(ready) if !ready.holds() => State::Waiting(ready.message),
        Some(_) if object.annotations().contains_key(keys::REBOOT) => {
            State::Waiting("rebooting".to_owned())
        }
        Some(_) if goal == Goal::Ready && !deleting => State::Reached,
        _ => State::Waiting("waiting for the manager".to_owned()),
    }
}

/// A Machine that is only marked is as well as ever, and it is its pool that knows why it stays.
async fn state_of_marked(session: &Session, key: &ObjectKey, pool: String) -> Result<State> {
    let pool = ObjectKey { kind: Kind::NodePool, name: pool, ..key.clone() };
    Ok(match state(target::read(session, &pool).await?, Goal::Ready) {
        State::Reached => State::Waiting("waiting for the manager".to_owned()),
        other => other,
    })
}

/// Until the Cluster and its pools are ready.
pub async fn for_cluster(
    session: &Session,
    cluster: ObjectKey,
    wait_limit: WaitLimit,
) -> Result<()> {
    let pools = session.list::<NodePool>().await?.into_iter().map(|pool| Object::from(pool).key());
    let pools: Vec<ObjectKey> = pools.filter(|pool| pool.scope == cluster.scope).collect();
    until(session, Goal::Ready, &[vec![cluster], pools].concat(), wait_limit).await
}

/// Polls until every object has reached `goal`. Fails if one is stuck, if the time is up, or if the
/// manager stops.
pub async fn until(
    session: &Session,
    goal: Goal,
    keys: &[ObjectKey],
    wait_limit: WaitLimit,
) -> Result<()> {
    let mut display = Progress::new();
    let started = Instant::now();
    let title = |key: &ObjectKey| match key.scope.namespace() {
        Some(namespace) if keys.iter().any(|other| other.scope != key.scope) => {
            format!("{key} in {namespace}")
        }
        _ => key.to_string(),
    };
    let mut give_up_at: BTreeMap<&ObjectKey, Instant> = BTreeMap::new();
    let mut first_look = true;
    let mut uids = BTreeMap::new();
    if stockman_store::is_paused(&session.store).await? {
        bail!("{}; run `stockman restore store`", stockman_planner::Waiting::Unconfirmed);
    }
    loop {
        let mut outstanding = None;
        let mut notes = Vec::new();
        for key in keys {
            // A replacement may be given the name of what has gone.
            let mut is_same =
                |object: &DynamicObject| *uids.entry(key).or_insert(object.uid()) == object.uid();
            let stored = target::read(session, key)
                .await?
                .filter(|object| !matches!(goal, Goal::Gone | Goal::Replaced) || is_same(object));
            let marked = stored
                .as_ref()
                .filter(|own| goal == Goal::Replaced && own.metadata.deletion_timestamp.is_none());
            let state = match marked.and_then(|own| own.labels().get(keys::POOL_LABEL)).cloned() {
                Some(pool) => state_of_marked(session, key, pool).await?,
                None => state(stored, goal),
            };
            if !matches!(state, State::Stuck(_)) {
                give_up_at.remove(key);
            }
            let message = match state {
                State::Reached => {
                    let word = match goal {
                        Goal::Ready => "ready",
                        Goal::Seen => "seen",
                        Goal::Adopted => "adopted",
                        Goal::LeakClosed => "rotated",
                        Goal::Asleep => "hibernated",
                        Goal::Awake => "awake",
                        Goal::Gone | Goal::Replaced => "gone",
                    };
                    display.show(&title(key), word);
                    continue;
                }
                State::UpToTheUser(message) => {
                    // The wait for its pool, which follows, says it once for all.
                    notes.extend(
                        (goal != Goal::Replaced).then(|| format!("{}: {message}", title(key))),
                    );
                    continue;
                }
                State::Waiting(message) => message,
                State::Stuck(message) => {
                    let grace = if first_look { RETRYING } else { SETTLING };
                    if Instant::now() > *give_up_at.entry(key).or_insert(Instant::now() + grace) {
                        bail!("{}: {message}", title(key));
                    }
                    message
                }
            };
            display.show(&title(key), &message);
            outstanding.get_or_insert((key, message));
        }
        let Some((key, message)) = outstanding else {
            drop(display);
            for line in notes {
                note!("{line}");
            }
            return Ok(());
        };
        if started.elapsed() > wait_limit.timeout.unsigned_abs() {
            bail!(
                "{} is still waiting after {:#}, and the manager keeps trying: {message}",
                title(key),
                wait_limit.timeout
            );
        }
        session.ensure_manager_runs()?;
        first_look = false;
        tokio::time::sleep(POLL).await;
    }
}
