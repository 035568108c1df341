//! The agent's side of the protocol in [`stockman_api::agent`].
//!
//! It knows nothing of programs, paths or the host. Its caller supplies a [`Storage`] and a
//! [`CommandHandler`], so a simulated machine can enrol and report exactly as a real one does.

mod client;
mod error;
mod storage;
mod sync;
#[cfg(test)]
mod tests;

pub use client::ManagerClient;
pub use error::Error;
pub use storage::Storage;
pub use sync::{CommandHandler, SyncLoop};
