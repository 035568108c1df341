//! How a failure is put to the user.

use std::fmt::Display;

use crate::session::is_broken_connection;

/// The chain of causes on one line, without repeats or a client library's debugging output.
pub fn explain(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain() {
        let client_error = cause.downcast_ref::<kube::Error>().map(describe);
        let part = client_error.clone().unwrap_or_else(|| cause.to_string());
        if !text.contains(&part) {
            text = if text.is_empty() { part } else { format!("{text}: {part}") };
        }
        if client_error.is_some() {
            break;
        }
    }
    text
}

fn describe(error: &kube::Error) -> String {
    let cause = stockman_store::describe(error);
    if is_broken_connection(error) { format!("the store does not answer: {cause}") } else { cause }
}

/// Points the user to the command that explains an object, which is given as `KIND/NAME`.
pub fn see_why(object: impl Display, namespace: Option<&str>) -> String {
    match namespace {
        Some(namespace) => format!("see `stockman why {object} -n {namespace}`"),
        None => format!("see `stockman why {object}`"),
    }
}
