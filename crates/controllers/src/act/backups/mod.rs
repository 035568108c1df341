//! Takes backups, keeps and verifies them, and restores from them.

mod cluster_objects;
pub mod destinations;
pub mod inputs;
mod namespace_claims;
mod namespace_objects;
pub mod namespace_restore;
pub mod new_cluster;
mod rehome;
pub mod restore;
mod scratch;
mod source;
pub mod take;
pub mod verify;
pub mod volume_fates;
