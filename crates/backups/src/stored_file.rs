//! Where a backup's large file lies, as the backup itself records it.

use serde::{Deserialize, Serialize};

/// How a file is split into chunks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// Its data stays at its offset, as on a disk.
    Blocks,
    /// Its data may shift, as in an archive.
    Stream,
}

/// Where the parts of one file lie. What none of them covers is zeros.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredFile {
    pub bytes: u64,
    pub layout: Layout,
    pub(crate) parts: Vec<Part>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) offset: u64,
    pub(crate) bytes: u64,
    pub(crate) shard: String,
    pub(crate) snapshot: String,
}
