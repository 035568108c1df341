//! What the manager knows of the fleet.
//!
//! The controllers fill a [`State`] and plan from its snapshots. The server, the gateways and the
//! console get a [`View`] of it, and ask for anything else through [`Operations`].

mod agents;
mod changes;
mod cluster;
mod commands;
mod events;
mod images;
mod inventory;
mod logs;
mod objects;
mod operations;
mod passes;
mod readiness;
mod recovery;
mod secret_changes;
mod secrets;
mod state;
#[cfg(test)]
mod tests;
mod view;

pub use changes::{Changes, NodeConfigChanges};
pub use commands::AgentCommands;
pub use events::{Event, UnsentEvents};
pub use images::{ImageStore, LoadedImage};
pub use logs::{LogError, MachineLogs};
pub use operations::{AddonDryRun, ClusterOperations, Finding, Operations};
pub use readiness::NotReady;
pub use recovery::{
    ClusterDraft, CopyAs, NewCluster, RestoreKind, VolumeFate, VolumeNote, VolumeQuery,
};
pub use secrets::{ClusterSecrets, ExternalCluster};
pub use state::State;
pub use view::View;
