//! How etcd, containerd and each Kubernetes component are configured.
//!
//! A component restarts whenever its flags or files change, even if only in their order.

mod admission;
mod audit;
mod authentication;
mod config_dir;
pub mod control_plane;
mod flags;
mod issuers;
mod probe;
pub(crate) mod proxy_and_registries;
pub(crate) mod worker;

pub use config_dir::{CA, ConfigDir, ETCD_CA, FRONT_PROXY_CA};
pub use probe::{Probe, not_ready};
