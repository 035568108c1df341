//! Turns a cloud's errors into faults.
//!
//! SECA has no error type for a quota or for a full zone. Only the cloud's words tell them.

use reqwest::StatusCode;
use stockman_api::{Fault, FaultKind};

use super::{
    messages::{Condition, Problem, Resource, State},
    paths::Kind,
};
use crate::cloud::http::{Reply, quote};

fn problem(reply: &Reply) -> Option<Problem> {
    let problem: Problem = serde_json::from_str(&reply.body).ok()?;
    (problem.status == f64::from(reply.status.as_u16())).then_some(problem)
}

/// SECA tells clients to take any other 404 for an outage, such as a gateway with no route.
pub fn is_not_found(reply: &Reply) -> bool {
    reply.status == StatusCode::NOT_FOUND
        && problem(reply).is_some_and(|problem| problem.kind.ends_with("/resource-not-found"))
}

fn shortage(words: &str) -> Option<FaultKind> {
    let words = words.to_lowercase().replace([' ', '-', '_'], "");
    let has_any = |signs: &[&str]| signs.iter().any(|sign| words.contains(sign));
    if has_any(&["quota", "limitexceeded"]) {
        Some(FaultKind::Quota)
    } else if has_any(&["nofreeaddress", "exhausted"]) {
        Some(FaultKind::NoCapacity)
    } else if has_any(&["insufficientcapacity", "nocapacity", "outofcapacity"]) {
        Some(FaultKind::ZoneFull)
    } else {
        None
    }
}

/// A cloud may quote the request back, and the user data in it holds a machine's token.
fn without_user_data(words: &str) -> String {
    quote(words.split("#cloud-config").next().unwrap_or_default())
}

/// `request` is its method and its path.
pub fn of_reply(request: &str, reply: &Reply) -> Fault {
    let status = reply.status.as_u16();
    let Some(Problem { title, detail, .. }) = problem(reply) else {
        let kind = if status == 403 { FaultKind::Denied } else { FaultKind::Transient };
        return Fault::new(kind, format!("{request} got status {status}, and no SECA error"));
    };
    let words = without_user_data(&format!("{title}: {detail}"));
    let usual = match status {
        400 | 413 | 422 => FaultKind::Invalid,
        403 => FaultKind::Denied,
        _ => FaultKind::Transient,
    };
    // An error may name the resource, and a name says nothing about the cause.
    let name = request.rsplit('/').next().unwrap_or(request);
    let kind = shortage(&words.replace(name, "")).unwrap_or(usual);
    Fault::new(kind, format!("the cloud refuses {request}: {words}"))
}

/// For a resource whose state is `error`.
pub fn of_state(kind: Kind, resource: &Resource) -> Fault {
    let mut conditions = resource.status.conditions.iter();
    of_condition(kind, resource, conditions.find(|condition| condition.state == State::Error))
}

pub fn of_condition(kind: Kind, resource: &Resource, failed: Option<&Condition>) -> Fault {
    let words = match failed {
        Some(failed) => without_user_data(&format!("{} {}", failed.reason, failed.message)),
        None => "the cloud gives no cause".to_owned(),
    };
    let name = resource.name();
    let cause = shortage(&words.replace(name, "")).unwrap_or(FaultKind::Invalid);
    Fault::new(cause, format!("{kind} {name} has failed: {words}"))
}
