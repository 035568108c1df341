//! The manager's Kubernetes Events.
//!
//! A namespace has a fixed set of names for them, and a new one takes the name of the oldest. So their
//! number is bounded with no deletion, and by a manager that remembers nothing.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
};
use stockman_api::{Digest, keys};

pub const MOST_STEPS: usize = 70;
/// They have names of their own, so that a large rollout pushes none out.
pub const MOST_FAILURES: usize = 30;
/// Kubernetes keeps the Events of an object that has no namespace here.
pub const OF_THE_FLEET: &str = "default";

pub const WARNING: &str = "Warning";
/// An Event's own times are whole seconds, which cannot put a second's steps in order.
const AT: &str = "stockman.dev/at";

pub struct Entry {
    pub about: ObjectReference,
    pub reason: String,
    pub message: String,
    pub is_failure: bool,
    pub at: Timestamp,
}

pub fn time_of(event: &Event) -> Timestamp {
    event.annotations().get(AT).and_then(|at| at.parse().ok()).unwrap_or_default()
}

/// The latest first.
pub async fn list(store: &Client, namespace: &str) -> kube::Result<Vec<Event>> {
    let own = format!("{}={}", keys::MANAGED_BY_LABEL, keys::FIELD_MANAGER);
    let events = Api::<Event>::namespaced(store.clone(), namespace);
    let mut all = events.list(&ListParams::default().labels(&own)).await?.items;
    all.sort_by_cached_key(|event| std::cmp::Reverse(time_of(event)));
    Ok(all)
}

/// What one name holds.
#[derive(Clone, Copy)]
struct Slot {
    content: Digest,
    first: Timestamp,
    last: Timestamp,
    count: i32,
}

/// One namespace's Events, as far as the next write has to know them.
pub struct Journal {
    namespace: String,
    steps: Vec<Option<Slot>>,
    failures: Vec<Option<Slot>>,
}

fn name(is_failure: bool, index: usize) -> String {
    format!("stockman-{}-{index}", if is_failure { "failure" } else { "step" })
}

fn content(event: &Event) -> Digest {
    Digest::of_json(&(&event.involved_object, &event.reason, &event.message))
}

impl Journal {
    pub async fn open(store: &Client, namespace: &str) -> kube::Result<Self> {
        let stored = list(store, namespace).await?;
        let slot = |name: String| {
            let event = stored.iter().find(|event| event.name_any() == name)?;
            let (last, count) = (time_of(event), event.count.unwrap_or(1));
            let first = event.first_timestamp.as_ref().map_or(last, |time| time.0);
            Some(Slot { content: content(event), first, last, count })
        };
        Ok(Self {
            namespace: namespace.to_owned(),
            steps: (0..MOST_STEPS).map(|index| slot(name(false, index))).collect(),
            failures: (0..MOST_FAILURES).map(|index| slot(name(true, index))).collect(),
        })
    }

    /// One that repeats an earlier one raises that one's count.
    pub async fn write(&mut self, store: &Client, entry: Entry) -> kube::Result<()> {
        let Entry { about, reason, message, is_failure, at } = entry;
        let mut event = Event {
            involved_object: about,
            reason: Some(reason),
            message: Some(message),
            type_: Some(if is_failure { WARNING } else { "Normal" }.to_owned()),
            source: Some(EventSource {
                component: Some(keys::FIELD_MANAGER.to_owned()),
                host: None,
            }),
            last_timestamp: Some(Time(at)),
            ..Event::default()
        };
        let content = content(&event);
        let slots = if is_failure { &mut self.failures } else { &mut self.steps };
        let rank = |slot: &Option<Slot>| {
            (slot.is_none_or(|own| own.content != content), slot.map(|own| own.last))
        };
        let Some((index, slot)) = slots.iter_mut().enumerate().min_by_key(|(_, slot)| rank(slot))
        else {
            return Ok(());
        };
        let repeated = slot.filter(|own| own.content == content);
        let (first, count) =
            repeated.map_or((at, 1), |own| (own.first, own.count.saturating_add(1)));
        (event.first_timestamp, event.count) = (Some(Time(first)), Some(count));
        event.metadata = ObjectMeta {
            name: Some(name(is_failure, index)),
            labels: Some(
                [(keys::MANAGED_BY_LABEL.to_owned(), keys::FIELD_MANAGER.to_owned())].into(),
            ),
            annotations: Some([(AT.to_owned(), at.to_string())].into()),
            ..ObjectMeta::default()
        };
        // For this kind, an update creates what is not there.
        let events = Api::<Event>::namespaced(store.clone(), &self.namespace);
        events.replace(&event.name_any(), &PostParams::default(), &event).await?;
        *slot = Some(Slot { content, first, last: at, count });
        Ok(())
    }
}
