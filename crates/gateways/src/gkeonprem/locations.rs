//! Sites as locations.

use serde_json::{Value, json};

use super::request::Request;
use crate::failure::Result;

pub fn read(request: &Request<'_>, one: Option<&str>) -> Result<Value> {
    let project = request.call.tenant();
    let view = |name: &str| json!({ "name": format!("projects/{project}/locations/{name}"), "locationId": name });
    match one {
        Some(name) => request.parent().map(|_| view(name)),
        None => {
            request.page("locations", request.call.sites().map(|(name, _)| view(name)).collect())
        }
    }
}
