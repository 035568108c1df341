//! ClusterTemplates.
//!
//! The global scope decides which clusters may take a revision, and stores that in the template's
//! status (`rollout`). With one writer, no crash or race lets more clusters change than a wave allows.
//! Each cluster's own pass then copies the revision into the Cluster's status (`follow`), keeps its
//! pools (`pools`), and reports how it fares (`health`).

mod follow;
mod health;
mod pools;
mod rollout;
#[cfg(test)]
mod tests;

pub use follow::{awaited_wave, first_revision, follow, take_first};
pub use rollout::plan;
