//! The manager's HTTPS interface, for agents, the command line and tenants.

pub mod access;
pub mod admissions;
pub mod advertised;
mod agent_pace;
mod agents;
mod audit;
mod awaited_shells;
pub mod images;
mod listen;
mod monitoring;
pub mod operator;
mod peer;
mod people;
pub mod plan;
pub mod recovery;
mod refusal;
mod remote;
mod routes;
mod server;
pub mod shell;
mod strangers;
#[cfg(test)]
mod tests;
mod tls;
mod upload;

pub use listen::{Audience, bind, serve, serve_monitoring};
pub use monitoring::READY;
pub use remote::serve_remote;
pub use routes::Routes;
pub use server::{Backend, StoreAccess};
pub use tls::STORE_TLS_NAME;
pub use tls::{Tls, TlsError};
