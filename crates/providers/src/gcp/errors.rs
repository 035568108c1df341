//! What Compute Engine's refusals and failed operations mean.

use serde::Deserialize;
use stockman_api::{Fault, FaultKind};

use super::{messages::Operation, startup};
use crate::cloud::http::{Reply, quote};

/// A failure as Compute Engine tells it, in a reply or at the end of an operation.
#[derive(Debug)]
pub struct Refusal {
    status: u16,
    /// A reply spells it `notFound`, and an operation `RESOURCE_NOT_FOUND`. This is either in lower
    /// case with no underscore. It is empty if the reply is not Google's.
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    error: Error,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Error {
    message: String,
    /// Google's front end sets only this.
    status: String,
    errors: Vec<Detail>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Detail {
    reason: String,
}

/// Compute Engine says so with 403.
pub fn is_throttled(reply: &Reply) -> bool {
    reply.status == 403 && Refusal::in_reply(reply).is("ratelimitexceeded")
}

impl Refusal {
    fn new(status: u16, reason: &str, message: &str) -> Self {
        let reason = reason.replace('_', "").to_ascii_lowercase();
        // A complaint about a field repeats its value, and the user data holds an enrolment token.
        let secret = startup::FIRST_WORDS.iter().filter_map(|words| message.find(words)).min();
        Self { status, reason, message: quote(&message[..secret.unwrap_or(message.len())]) }
    }

    pub fn in_reply(reply: &Reply) -> Self {
        let error = serde_json::from_str::<Body>(&reply.body).unwrap_or_default().error;
        let reason = error.errors.first().map_or(&error.status, |detail| &detail.reason);
        Self::new(reply.status.as_u16(), reason, &error.message)
    }

    /// An operation is DONE whether it has succeeded or not.
    pub fn ending(operation: &Operation) -> Option<Self> {
        let status = operation.http_error_status_code;
        match operation.error.as_ref().and_then(|error| error.errors.first()) {
            Some(first) => Some(Self::new(status.unwrap_or(500), &first.code, &first.message)),
            None if operation.error.is_some() || status.is_some_and(|status| status >= 400) => {
                Some(Self::new(status.unwrap_or(500), "", ""))
            }
            None => None,
        }
    }

    fn is(&self, reason: &str) -> bool {
        self.reason.contains(reason)
    }

    /// True only if Google names this very resource. A project, a zone or a proxy gives 404 too.
    pub fn is_absence_of(&self, link: &str) -> bool {
        self.is("notfound") && self.message.contains(&format!("'{link}'"))
    }

    pub fn is_name_taken(&self) -> bool {
        self.is("alreadyexists")
    }

    /// `project` is the Site's own.
    pub fn into_fault(self, project: &str) -> Fault {
        let kind = match self.status {
            _ if self.is("resourcepoolexhausted") => FaultKind::ZoneFull,
            _ if self.message.contains("due to preemption") => FaultKind::ZoneFull,
            // An instance that has vanished says nothing about its spec.
            _ if self.is("notfound") && self.message.contains("/instances/") => {
                FaultKind::Transient
            }
            _ if self.is("quotaexceeded") => FaultKind::Quota,
            _ if self.is("ipspaceexhausted") => FaultKind::NoCapacity,
            _ if self.is("ratelimitexceeded") || self.is("rateexceeded") => FaultKind::Throttled,
            _ if self.is("resourcenotready") || self.is("resourceinuse") => FaultKind::Transient,
            _ if self.is("accessdenied") => FaultKind::Denied,
            _ if self.is_absence_of(&format!("projects/{project}")) => FaultKind::Denied,
            // An organisation's policy is refused with the same status as a stale fingerprint.
            412 if self.message.contains("constraints/") => FaultKind::Denied,
            401 | 403 => FaultKind::Denied,
            400 | 413 if !self.reason.is_empty() => FaultKind::Invalid,
            404 if self.is("notfound") && self.message.contains("'projects/") => FaultKind::Invalid,
            _ => FaultKind::Transient,
        };
        if self.message.is_empty() {
            let message = format!("Compute Engine's endpoint answered with status {}", self.status);
            return Fault::new(kind, message);
        }
        Fault::new(kind, format!("Compute Engine: {}", self.message))
    }
}
