//! Encrypted backups, and the places where they are kept.

mod archive;
mod key;
mod name;
mod repository;
mod s3;

pub use archive::{Origin, open, seal};
pub use key::Key;
pub use name::BackupName;
pub use repository::Repository;
