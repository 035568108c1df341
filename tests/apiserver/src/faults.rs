//! What a test has arranged to go wrong.

use std::time::Duration;

use crate::request::Request;

const VERBS: [&str; 9] =
    ["*", "write", "get", "list", "watch", "create", "update", "patch", "delete"];

/// `VERB [RESOURCE [NAME]]`, as the crate's documentation describes it.
pub struct Pattern {
    verb: String,
    resource: String,
    name: String,
}

impl Pattern {
    pub fn parse(text: &str) -> Self {
        let mut words = text.split_whitespace();
        let mut word = || words.next().unwrap_or("*").to_owned();
        let pattern = Self { verb: word(), resource: word(), name: word() };
        assert!(
            VERBS.contains(&pattern.verb.as_str()) && words.next().is_none(),
            "{text:?} is not VERB [RESOURCE [NAME]], where VERB is one of {VERBS:?}"
        );
        pattern
    }

    pub fn matches(&self, request: &Request) -> bool {
        let verb = match self.verb.as_str() {
            "*" => true,
            "write" => request.verb.is_write(),
            verb => verb == request.verb.to_string(),
        };
        let resource = match self.resource.strip_suffix("/*") {
            Some(plural) => plural == request.resource,
            None => self.resource == "*" || self.resource == request.full_resource(),
        };
        let name = self.name == "*"
            || request.name.as_ref() == Some(&self.name)
            || request.full_name().as_ref() == Some(&self.name);
        verb && resource && name
    }
}

#[derive(Clone, Copy)]
pub enum Injected {
    Refuse(u16),
    LoseReply,
    Delay(Duration),
}

struct Pending {
    pattern: Pattern,
    remaining: usize,
    fault: Injected,
}

#[derive(Default)]
pub struct Faults {
    pending: Vec<Pending>,
    pub away: bool,
    /// The cause that every eviction is refused with.
    pub eviction_refusal: Option<String>,
}

impl Faults {
    pub fn add(&mut self, pattern: &str, times: usize, fault: Injected) {
        self.pending.push(Pending { pattern: Pattern::parse(pattern), remaining: times, fault });
    }

    /// Uses up one turn of the oldest fault that matches.
    pub fn take(&mut self, request: &Request) -> Option<Injected> {
        let applies =
            |pending: &&mut Pending| pending.remaining > 0 && pending.pattern.matches(request);
        let pending = self.pending.iter_mut().find(applies)?;
        pending.remaining -= 1;
        Some(pending.fault)
    }
}
