//! Why a request is refused. Each API gives that its own shape and status.

use std::fmt;

use stockman_api::validation::Problem;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// It cannot be read.
    Malformed,
    /// It can be read, and asks for what cannot be.
    Invalid,
    TooLarge,
    Unauthenticated,
    Forbidden,
    NotFound,
    /// The path is a known one, and this method is not served on it.
    Unserved,
    AlreadyExists,
    /// Not in the resource's present state.
    WrongState,
    /// The caller's condition does not hold.
    Stale,
    /// Someone else changed the resource during the request.
    Raced,
    OverQuota,
    Throttled,
    Unavailable,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct Failure {
    pub cause: Cause,
    /// A path in the body, or a parameter's name.
    pub(crate) field: Option<String>,
    pub(crate) message: String,
}

impl Cause {
    pub fn with(self, message: impl Into<String>) -> Failure {
        // A message may quote the request.
        Failure { cause: self, field: None, message: clip(&message.into(), 2000) }
    }

    pub fn at(self, field: impl Into<String>, message: impl Into<String>) -> Failure {
        let field = Some(clip(&field.into(), 250)).filter(|field| !field.is_empty());
        Failure { field, ..self.with(message) }
    }
}

pub fn clip(text: &str, characters: usize) -> String {
    text.chars().take(characters).collect()
}

impl Failure {
    /// Whether the same request may succeed later, with no change by the client.
    pub fn is_retryable(&self) -> bool {
        matches!(self.cause, Cause::Raced | Cause::Throttled | Cause::Unavailable)
    }

    /// Gives the model's fields the names that they have in an API. The first match counts.
    pub(crate) fn renamed(mut self, names: &[(&str, &str)]) -> Self {
        let rename = |field: &str| {
            names
                .iter()
                .find_map(|(ours, theirs)| Some(format!("{theirs}{}", field.strip_prefix(ours)?)))
        };
        self.field = self.field.map(|field| rename(&field).unwrap_or(field));
        for (ours, theirs) in names {
            self.message = self.message.replace(ours, theirs);
        }
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.field.iter().try_for_each(|field| write!(f, "{field}: "))?;
        f.write_str(&self.message)
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Cause::Invalid.at(problem.field, problem.message)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) if status.code == 422 => Cause::Invalid.with(&status.message),
            kube::Error::Api(status) if status.code == 409 => raced(),
            _ => {
                tracing::warn!("a tenant's request failed: {}", stockman_store::describe(&error));
                Cause::Unavailable.with("the manager's store does not answer; try again")
            }
        }
    }
}

pub fn raced() -> Failure {
    Cause::Raced.with("it was changed during this request; try again")
}
