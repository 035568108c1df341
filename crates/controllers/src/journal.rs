//! What the manager has lately done in each namespace. It is kept in memory, and in full in the log.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

const KEPT: usize = 100;
const LONGEST_FAULT: usize = 500;

#[derive(Clone, Serialize)]
pub struct Event {
    pub at: Timestamp,
    pub object: String,
    /// A verb of the store's, or a task's name.
    pub step: String,
    pub fault: Option<String>,
}

#[derive(Default)]
pub struct Journal(Mutex<BTreeMap<String, VecDeque<Event>>>);

impl Journal {
    pub(crate) fn add(&self, namespace: &str, mut event: Event) {
        event.fault = event.fault.map(|fault| fault.chars().take(LONGEST_FAULT).collect());
        let mut all = self.0.lock();
        let events = all.entry(namespace.to_owned()).or_default();
        events.truncate(KEPT - 1);
        events.push_front(event);
    }

    /// The latest first.
    pub fn of(&self, namespace: &str) -> VecDeque<Event> {
        self.0.lock().get(namespace).cloned().unwrap_or_default()
    }

    pub(crate) fn forget(&self, namespace: &str) {
        self.0.lock().remove(namespace);
    }
}
