//! Refusals, in a real API server's words.

use serde_json::{Value, json};

pub type Result<T> = std::result::Result<T, Refusal>;

#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    reason: &'static str,
    message: String,
    cause: Option<String>,
}

impl Refusal {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "InternalError",
        };
        Self { code, reason, message: message.into(), cause: None }
    }

    pub fn no_such_path() -> Self {
        Self::new(404, "the server could not find the requested resource")
    }

    pub fn not_found(resource: &str, name: &str) -> Self {
        Self::new(404, format!("{resource} {name:?} not found"))
    }

    pub fn already_exists(resource: &str, name: &str) -> Self {
        let message = format!("{resource} {name:?} already exists");
        Self { reason: "AlreadyExists", ..Self::new(409, message) }
    }

    pub fn conflict(resource: &str, name: &str, why: &str) -> Self {
        Self::new(409, format!("Operation cannot be fulfilled on {resource} {name:?}: {why}"))
    }

    pub fn invalid(kind: &str, name: &str, why: &str) -> Self {
        Self::new(422, format!("{kind} {name:?} is invalid: {why}"))
    }

    pub fn disruption_budget(cause: &str) -> Self {
        let message = "Cannot evict pod as it would violate the pod's disruption budget.";
        Self { cause: Some(cause.to_owned()), ..Self::new(429, message) }
    }

    pub fn to_status(&self) -> Value {
        let mut status = success(self.code);
        status["status"] = json!("Failure");
        status["reason"] = json!(self.reason);
        status["message"] = json!(self.message);
        if let Some(cause) = &self.cause {
            status["details"] =
                json!({ "causes": [{ "reason": "DisruptionBudget", "message": cause }] });
        }
        status
    }
}

pub fn success(code: u16) -> Value {
    json!({ "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "code": code })
}
