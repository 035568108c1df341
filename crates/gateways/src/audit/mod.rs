//! Stockman's own audit log: who changed what, on which cluster, through which API.

mod change;
mod log;
mod retention;

pub use change::{Change, note, with_changes};
pub use log::{Log, Request};
