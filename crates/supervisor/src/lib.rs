//! Keeps programs running.
//!
//! They outlive their supervisor, and the next one takes them over, so neither a manager nor an
//! agent has to stop anything in order to restart.

mod component;
pub mod logs;
mod presence;
mod process;
mod restarts;
mod supervisor;

pub use component::Component;
pub use presence::Presence;
pub use process::spawn_attached;
pub use supervisor::Supervisor;
