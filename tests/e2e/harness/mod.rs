//! A host to test on, and the ways to look at it.

mod bare;
mod checker;
mod cluster;
mod control_plane;
mod disk;
mod folder;
mod host;
mod journal;
mod programs;
mod scaling;
mod tenant;
mod writer;

use std::time::{Duration, Instant};

pub use cluster::*;
pub use host::*;
pub use programs::*;
pub use scaling::*;
pub use tenant::*;

/// Long, since it bounds only how long a failure takes.
const TIMEOUT: Duration = Duration::from_secs(150);

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(TIMEOUT, what, holds);
}

/// For what an emulated guest does, or what takes minutes by design.
#[track_caller]
pub fn in_the_end(what: &str, mut holds: impl FnMut() -> bool) {
    within(TIMEOUT * 6, what, || {
        std::thread::sleep(Duration::from_secs(2));
        holds()
    });
}

#[track_caller]
fn within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < limit, "gave up waiting until {what}");
        // Most looks start a program, and would take a core from what they wait for.
        let pauses = (Duration::from_millis(100), Duration::from_millis(500));
        std::thread::sleep((started.elapsed() / 10).clamp(pauses.0, pauses.1));
    }
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

pub fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}
