//! The agents' side of the manager. An agent can reach only what belongs to its own Machine.

mod caller;
mod certificates;
mod commands;
mod enrol;
mod files;
mod routes;
mod sync;

pub use routes::routes;
