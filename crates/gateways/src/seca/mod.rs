//! The SECA Kubernetes API.

mod catalogue;
mod clusters;
mod document;
mod errors;
mod listing;
mod place;
mod pools;
mod reference;
mod regions;
mod roles;
mod routes;
mod status;
mod workspaces;

pub use routes::Seca;
pub use workspaces::finish_deletions;
