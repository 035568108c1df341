//! The large files of a cluster's backups, which are its volumes and loaded images.
//!
//! They are kept in restic's format by the `rustic_core` crate, which splits a file into chunks,
//! stores each chunk once, and compresses and encrypts it. Such a repository's whole index is in
//! memory while it is used. So each stretch of a disk gets a small repository of its own, a *shard*,
//! and memory does not grow with the disk.

mod backend;
mod files;
mod shard;
#[cfg(test)]
mod tests;

pub use files::ClusterData;
