//! Keeps a control-plane machine's API server serving the kubeconfigs that work, and no other.

mod follow;
mod open_requests;

pub use follow::follow;
