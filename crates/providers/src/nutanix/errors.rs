//! Prism Central's errors, which come in a reply or in a task that failed.

use serde::Deserialize;
use serde_json::Value;
use stockman_api::{Fault, FaultKind};

use crate::cloud::http::{Reply, quote};

/// Prism Central can quote a value that it refuses, and the user data holds the enrolment token.
/// It is sent in base64, so it is one word that is longer than any name.
const LONGEST_WORD: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Prism Central itself refused the request, or its task failed.
    #[error("{fault}")]
    Refused { group: String, fault: Fault },
    /// The request may have been carried out, or may be yet.
    #[error(transparent)]
    Unknown(#[from] Fault),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused { fault, .. } | Error::Unknown(fault) => fault,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AppMessage {
    pub message: String,
    pub code: String,
    pub error_group: String,
}

const NOT_FOUND: &str = "NOT_FOUND";
const ETAG_MISMATCH: &str = "ETAG_MISMATCH";

/// Parts of the error groups for which waiting helps.
const PASSING: &[&str] = &[
    ETAG_MISMATCH,
    "API_NOT_ENABLED",
    "IN_PROGRESS",
    "NOT_REACHABLE",
    "RETRYABLE",
    "TIME_OUT",
    "UNAVAILABLE",
];
/// Parts of the error groups, or of their messages, which say that no host has room.
const SHORTAGES: &[&str] = &["INSUFFICIENT_RESOURCES", "NO_SCHEDULABLE_HOST", "RESOURCE_SHORTAGE"];
/// Parts of the error groups that are the request's fault. A failed task has no status to tell that.
const MISTAKES: &[&str] = &[
    "CONTAINER_NOT_FOUND",
    "GUEST_CUSTOMIZATION",
    "IMAGE_NOT_FOUND",
    "INVALID_ARGUMENT",
    "INVALID_CONFIGURATION",
    "NOT_CAPABLE",
    "PROJECT_ASSOCIATION",
    "SUBNET_NOT_FOUND",
    "UNSUPPORTED",
];

impl Error {
    /// `request` is the method and the path. `reply` is no success.
    pub fn of_reply(request: &str, reply: &Reply) -> Self {
        let status = reply.status;
        let denied = |message: String| Self::Unknown(Fault::new(FaultKind::Denied, message));
        match (status.as_u16(), message_of(&reply.body)) {
            (401, _) => denied("Prism Central refuses the credentials in its Secret".to_owned()),
            (403, _) => denied(format!(
                "Prism Central does not permit {request}; give the Site's user a role that does"
            )),
            (412, message) => Self::Refused {
                group: ETAG_MISMATCH.to_owned(),
                fault: Self::of_message(message.unwrap_or_default(), FaultKind::Transient).into(),
            },
            (400 | 422, Some(message)) => Self::of_message(message, FaultKind::Invalid),
            (404, Some(mut message)) => {
                if !message.error_group.ends_with(NOT_FOUND) {
                    message.error_group = NOT_FOUND.to_owned();
                }
                Self::of_message(message, FaultKind::Transient)
            }
            // A proxy or an older Prism Central says this of the path, and not of the thing there.
            (404, None) => Self::Unknown(Fault::transient(format!(
                "its endpoint does not serve {request}; it must be Prism Central pc.7.3 or later"
            ))),
            (_, message) => Self::Unknown(Fault::transient(format!(
                "Prism Central answers {request} with {status}{}",
                message.map(|message| format!(": {}", message.text())).unwrap_or_default()
            ))),
        }
    }

    /// `otherwise` is the kind of an error whose group is not known here.
    pub fn of_message(message: AppMessage, otherwise: FaultKind) -> Self {
        let words = format!("{} {}", message.error_group, message.message).to_ascii_uppercase();
        let group_has =
            |parts: &[&str]| parts.iter().any(|part| message.error_group.contains(part));
        let kind = if group_has(PASSING) {
            FaultKind::Transient
        } else if group_has(&["RATE_LIMIT"]) {
            FaultKind::Throttled
        } else if group_has(&["AUTHORIZATION", "UNAUTHORIZED", "FORBIDDEN", "ACCESS_DENIED"]) {
            FaultKind::Denied
        } else if words.contains("QUOTA") {
            FaultKind::Quota
        } else if group_has(&["ADDRESS_POOL_EXHAUSTED"]) {
            FaultKind::NoCapacity
        } else if SHORTAGES.iter().any(|part| words.contains(part)) {
            FaultKind::ZoneFull
        } else if group_has(MISTAKES) {
            FaultKind::Invalid
        } else {
            otherwise
        };
        let fault = Fault::new(kind, format!("Prism Central says: {}", message.text()));
        Self::Refused { group: message.error_group, fault }
    }

    fn group(&self) -> &str {
        match self {
            Self::Refused { group, .. } => group,
            Self::Unknown(_) => "",
        }
    }

    /// Prism Central itself does not have something that the request names.
    pub fn is_not_found(&self) -> bool {
        self.group().ends_with(NOT_FOUND)
    }

    /// The only error that shows a virtual machine to be gone.
    pub fn is_vm_not_found(&self) -> bool {
        self.group() == "VM_NOT_FOUND"
    }

    /// The virtual machine has changed since it was read.
    pub fn is_etag_mismatch(&self) -> bool {
        self.group().ends_with(ETAG_MISMATCH)
    }
}

impl AppMessage {
    fn text(&self) -> String {
        let words = self.message.split_whitespace();
        let short: Vec<&str> =
            words.map(|word| if word.len() > LONGEST_WORD { "…" } else { word }).collect();
        let text = quote(&short.join(" "));
        if self.code.is_empty() { text } else { format!("{text} ({})", quote(&self.code)) }
    }
}

/// `None` unless the body is a v4 API's error.
fn message_of(body: &str) -> Option<AppMessage> {
    let body: Value = serde_json::from_str(body).ok()?;
    let error = &body["data"]["error"];
    let Some(violations) = error["validationErrorMessages"].as_array() else {
        return AppMessage::deserialize(error.get(0)?).ok();
    };
    let describe = |violation: &Value| {
        let parts = ["attributePath", "message"].map(|name| violation[name].as_str());
        parts.into_iter().flatten().collect::<Vec<_>>().join(": ")
    };
    let message = violations.iter().map(describe).collect::<Vec<_>>().join("; ");
    Some(AppMessage { message, ..AppMessage::default() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::reply;

    fn error(status: u16, group: &str) -> Error {
        let body = json!({ "data": { "error": [{ "errorGroup": group, "message": "no" }] } });
        Error::of_reply("GET x", &reply(status, &body.to_string()))
    }

    #[test]
    fn each_error_has_its_kind() {
        for (status, group, kind) in [
            (400, "OTHER", FaultKind::Invalid),
            (400, "VM_SERVICE_UNAVAILABLE_ERROR", FaultKind::Transient),
            (400, "RATE_LIMIT_EXCEEDED", FaultKind::Throttled),
            (400, "PROJECT_QUOTA_EXCEEDED", FaultKind::Quota),
            (400, "INSUFFICIENT_RESOURCES_ERROR", FaultKind::ZoneFull),
            (400, "RETRYABLE_ERROR", FaultKind::Transient),
            (401, "OTHER", FaultKind::Denied),
            (403, "OTHER", FaultKind::Denied),
            (409, "OTHER", FaultKind::Transient),
            (412, "OTHER", FaultKind::Transient),
            (503, "VM_INVALID_ARGUMENT", FaultKind::Transient),
        ] {
            assert_eq!(Fault::from(error(status, group)).kind, kind, "{status} {group}");
        }
    }

    #[test]
    fn only_the_virtual_machines_own_404_shows_that_it_is_gone() {
        assert!(error(404, "VM_NOT_FOUND").is_vm_not_found());
        assert!(!error(404, "RESOURCE_NOT_FOUND").is_vm_not_found());
        assert!(!error(500, "VM_NOT_FOUND").is_vm_not_found());
        assert!(!Error::of_reply("GET x", &reply(404, "<html>")).is_not_found());
    }

    #[test]
    fn user_data_that_an_error_quotes_is_left_out() {
        let message = format!("\"{}\" is too long", "dG9rZW4".repeat(20));
        let violation = json!({ "attributePath": "/value", "message": message });
        let body = json!({ "data": { "error": { "validationErrorMessages": [violation] } } });
        let fault = Fault::from(Error::of_reply("POST x", &reply(400, &body.to_string())));
        assert_eq!(fault, Fault::invalid("Prism Central says: /value: … is too long"));
    }
}
