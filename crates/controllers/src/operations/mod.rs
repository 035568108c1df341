//! Answers the requests that a person or an agent waits for.

mod dispatch;
mod sites;
mod takeover;

pub use dispatch::ControllerOperations;
