//! What `doctor` has found.

use anyhow::Result;
use serde::Serialize;

use crate::errors::explain;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// Worth knowing, and no fault.
    Note,
    Fail,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub subject: String,
    pub verdict: Verdict,
    pub message: String,
}

impl Report {
    pub fn add(&mut self, subject: &str, verdict: Verdict, message: impl Into<String>) {
        self.checks.push(Check { subject: subject.to_owned(), verdict, message: message.into() });
    }

    pub fn check(&mut self, subject: &str, result: Result<String>) {
        match result {
            Ok(message) => self.add(subject, Verdict::Ok, message),
            Err(error) => self.add(subject, Verdict::Fail, explain(&error)),
        }
    }
}
