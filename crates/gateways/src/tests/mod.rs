//! Tests through the real router, over a simulated API server.

mod access;
mod admission;
mod audit;
mod bounds;
mod fixture;
mod flat;
mod garbage;
mod gke_settings;
mod gkeonprem;
mod kubeconfigs;
mod oidc;
mod orders;
mod seca;
mod security;
