//! The full text of another crate's error.

use std::error::Error;

/// HTTP clients say only that a request failed, and keep the reason in the error's sources.
pub fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    let mut next = error.source();
    while let Some(source) = next {
        let cause = source.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
        next = source.source();
    }
    // kube follows an API server's message with a dump of the whole reply.
    text.truncate(text.find(" (Status {").unwrap_or(text.len()));
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Layer(&'static str, #[source] Box<dyn Error>);

    #[test]
    fn each_cause_is_named_once() {
        let inner = Layer("connect: refused", "refused".into());
        assert_eq!(with_causes(&Layer("request", inner.into())), "request: connect: refused");
    }
}
