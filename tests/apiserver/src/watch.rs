//! One watch's place in the store's history.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    catalogue::Collection,
    render,
    request::Request,
    selector::Selector,
    status::{Refusal, Result},
    store::{Change, Store},
};

/// A real server also ends a watch that sets no timeout, after half an hour or more.
const DEFAULT_TIMEOUT_SECONDS: u32 = 1_800;

pub struct Watch {
    request: Request,
    selector: Selector,
    /// The version that the client has seen. With `None`, it first gets all that exists.
    seen: Option<u64>,
    pub deadline: Instant,
    pub has_expired: bool,
}

impl Watch {
    pub fn start(request: Request, collection: &Collection) -> Result<Self> {
        let seen = match request.parameter("resourceVersion") {
            None | Some("0") => None,
            Some(text) => {
                Some(text.parse().map_err(|_| Refusal::new(400, "invalid resource version"))?)
            }
        };
        let seconds = request.parameter("timeoutSeconds").and_then(|text| text.parse().ok());
        let timeout = Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into());
        Ok(Self {
            selector: Selector::of(&request, collection)?,
            request,
            seen,
            deadline: Instant::now() + timeout,
            has_expired: false,
        })
    }

    /// Returns the events that the client has not had, one on each line.
    pub fn catch_up(&mut self, store: &Store) -> String {
        let Some(seen) = self.seen.replace(store.version()) else {
            let selected = store.all().filter(|(key, object)| self.selector.selects(key, object));
            return selected.map(|(_, object)| self.line("ADDED", object.clone())).collect();
        };
        match store.changes_after(seen) {
            Ok(changes) => changes.iter().filter_map(|change| self.event(change)).collect(),
            Err(refusal) => {
                self.has_expired = true;
                self.line("ERROR", refusal.to_status())
            }
        }
    }

    /// An object that starts or stops matching the selector counts as added or deleted.
    fn event(&self, change: &Change) -> Option<String> {
        let is_selected = |object: &&Value| self.selector.selects(&change.key, object);
        let before = change.before.as_deref().filter(is_selected);
        let after = change.after.as_deref().filter(is_selected);
        let (event, object) = match (before, after) {
            (None, Some(after)) => ("ADDED", after),
            (Some(_), Some(after)) => ("MODIFIED", after),
            (Some(before), None) => ("DELETED", before),
            (None, None) => return None,
        };
        let mut object = object.clone();
        object["metadata"]["resourceVersion"] = json!(change.version.to_string());
        Some(self.line(event, object))
    }

    fn line(&self, event: &str, object: Value) -> String {
        // As on a real server, the type comes first. A client that keeps objects as text needs that.
        let object = render::object(&self.request, object);
        format!("{{\"type\":\"{event}\",\"object\":{object}}}\n")
    }
}
