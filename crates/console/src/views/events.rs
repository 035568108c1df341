//! A cluster's Events, from the store.

use serde_json::{Value, json};
use stockman_gateways::{Call, Result};
use stockman_store::events;

/// `is_shown` is asked of each object, as kubectl spells it.
pub async fn of(call: &Call, namespace: &str, is_shown: impl Fn(&str) -> bool) -> Result<Value> {
    let mut shown = Vec::new();
    for event in events::list(&call.gateway.view.store, namespace).await? {
        let about = &event.involved_object;
        let (kind, name) =
            (about.kind.as_deref().unwrap_or_default(), about.name.as_deref().unwrap_or_default());
        let object = format!("{}/{name}", kind.to_lowercase());
        if is_shown(&object) {
            shown.push(json!({
                "at": events::time_of(&event), "object": object, "message": event.message, "count": event.count,
                "isFailure": event.type_.as_deref() == Some(events::WARNING),
            }));
        }
    }
    Ok(shown.into())
}
