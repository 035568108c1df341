//! What the manager has lately done in one namespace. The log has all of it.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::Serialize;

const KEPT: usize = 100;
const LONGEST_FAULT: usize = 500;

#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub at: Timestamp,
    pub object: String,
    /// A verb of the store's, or a task's name.
    pub step: String,
    pub fault: Option<String>,
}

#[derive(Default)]
pub(crate) struct RecentEvents(VecDeque<Event>);

impl RecentEvents {
    pub fn add(&mut self, mut event: Event) {
        event.fault = event.fault.map(|fault| fault.chars().take(LONGEST_FAULT).collect());
        self.0.truncate(KEPT - 1);
        self.0.push_front(event);
    }

    pub fn latest_first(&self) -> Vec<Event> {
        self.0.iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_many_events_nor_long_ones_grow_without_bound() {
        let mut events = RecentEvents::default();
        for index in 0..150 {
            let fault = Some("é".repeat(2000));
            events.add(Event {
                at: Timestamp::MIN,
                object: index.to_string(),
                step: "Create".into(),
                fault,
            });
        }
        let kept = events.latest_first();
        assert_eq!((kept.len(), &*kept[0].object, &*kept[99].object), (100, "149", "50"));
        assert_eq!(kept[0].fault, Some("é".repeat(500)));
    }
}
