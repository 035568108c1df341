//! The planner's rules, each as a short simulated story. `../../stories/README.md` says how to add one.
#![allow(clippy::unwrap_used, clippy::panic, reason = "this is test code")]

mod files;
mod load;
mod script;
mod sweeps;
