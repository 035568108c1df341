//! The fields of a cluster that promise security. Each takes effect, or is refused.

use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::validation;

use super::schema::{get, part, set, take_part};
use crate::failure::{Cause, Result};

/// Stockman cannot carry these out. Each comes with what to do instead.
const REFUSED: [(&str, &str); 4] = [
    (BINARY_AUTHORIZATION, "install an admission controller that checks images"),
    ("vcenter.caCertData", "the operator gives the Site its vCenter's certificate"),
    ("vcenter.storagePolicyName", STORAGE_FIX),
    ("controlPlaneNode.vsphereConfig.storagePolicyName", STORAGE_FIX),
];
const BINARY_AUTHORIZATION: &str = "binaryAuthorization.evaluationMode";
/// A storage policy is how vSphere encrypts a machine.
const STORAGE_FIX: &str = "ask the operator for a Site whose template has that policy";

fn is_asked_for(message: &Value, path: &str) -> bool {
    match get(message, path) {
        Value::Null => false,
        Value::String(mode) if path == BINARY_AUTHORIZATION => {
            !["EVALUATION_MODE_UNSPECIFIED", "DISABLED"].contains(&mode.as_str())
        }
        other => ![json!(""), json!([]), json!({})].contains(other),
    }
}

/// A value that is in `stored` already may stay, so that its cluster can still be edited.
pub fn refuse_unsupported(stored: &Value, wanted: &Value) -> Result<()> {
    for (path, fix) in REFUSED {
        if is_asked_for(wanted, path) && get(wanted, path) != get(stored, path) {
            let message = format!("it would have no effect here, so leave it out; {fix}");
            return Err(Cause::Invalid.at(path, message));
        }
    }
    Ok(())
}

/// Returns the refused fields that a cluster holds from before they were refused.
pub fn without_effect(shown: &Value) -> Vec<&'static str> {
    REFUSED.iter().map(|(path, _)| *path).filter(|path| is_asked_for(shown, path)).collect()
}

#[derive(Deserialize)]
struct User {
    #[serde(default)]
    username: String,
}

/// `shown` may hold users who were stored before they took effect. Those who may be bound stay.
pub fn admin_users_to_wire(shown: &mut Value, path: &str, bound: &[String]) {
    let mut names = bound.to_vec();
    for User { username } in take_part::<Vec<User>>(shown, path) {
        let has_room = names.len() < validation::MOST_ADMIN_USERS;
        if has_room && !names.contains(&username) && validation::admin_user(path, &username).is_ok()
        {
            names.push(username);
        }
    }
    if !names.is_empty() {
        set(shown, path, names.iter().map(|name| json!({ "username": name })).collect());
    }
}

pub fn take_admin_users(wanted: &mut Value, path: &str) -> Vec<String> {
    take_part::<Vec<User>>(wanted, path).into_iter().map(|user| user.username).collect()
}

pub fn holds_admin_users(kept: &Value, path: &str) -> bool {
    !part::<Vec<User>>(kept, path).is_empty()
}
