//! The store: the API server that holds Stockman's resources and Secrets.
//!
//! This crate opens one, writes to it, and elects the manager that may act on it.

pub mod access;
mod definitions;
pub mod documents;
mod empty_kinds;
mod error;
pub mod events;
pub mod lease;
mod open;
mod raw;
mod record;
mod rewrite;
pub mod rotation;
mod secrets;
#[cfg(test)]
mod tests;
mod write;

pub use definitions::ensure_usable;
pub use empty_kinds::{follow_empty_kinds, label_empty_kinds};
pub use error::{Error, FORMAT, describe, ignore_conflict, ignore_not_found, request_fault};
pub use open::{MachinesHome, Store, close, open};
pub use raw::{FIELD_MANAGER, ParseError, Raw};
pub use record::{
    ManagerAddress, begin_epoch, is_initialized, is_paused, manager_address, publish, unpause,
};
pub use rewrite::rewrite_secrets;
pub use secrets::{
    backup_key, credentials_secret_name, manager_credentials, read_credentials, secret_files,
    system_secrets,
};
pub use write::{api_of, apply, create, send, set_condition, store_api};
