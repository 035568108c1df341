//! A mistake in a field, and how to mend it.

use std::fmt::Display;

/// What is wrong with a field, and how to mend it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Problem {
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }

    pub fn unknown(
        field: &str,
        what: &str,
        given: &str,
        known: impl IntoIterator<Item = impl Display>,
    ) -> Self {
        Self::new(field, format!("unknown {what} {given:?}; {}", suggest(given, known)))
    }
}

/// The nearest of the `known` names when `given` looks like a slip, and otherwise all of them.
pub fn suggest(given: &str, known: impl IntoIterator<Item = impl Display>) -> String {
    let known: Vec<String> = known.into_iter().map(|name| name.to_string()).collect();
    let distance =
        |name: &&String| strsim::osa_distance(&name.to_lowercase(), &given.to_lowercase());
    match known.iter().min_by_key(distance) {
        None => "there are none".to_owned(),
        Some(nearest) if distance(&nearest) <= (given.len() / 4).min(2) => {
            format!("did you mean {nearest:?}?")
        }
        Some(_) => format!("use one of: {}", known.join(", ")),
    }
}
