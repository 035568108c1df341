//! The SECA Kubernetes API and the GKE On-Prem API, and the tenants' access that the console shares.
//!
//! Both APIs translate to Clusters and NodePools. Whatever else a client sends is kept in the store
//! too, so a manager can be killed between any two requests.
//!
//! A request passes `front` (identity, rate limit, size, audit log), then its API's `routes.rs`
//! (role, route), then a method, which reads and writes through `model`.

mod access;
pub mod audit;
mod call;
mod failure;
pub mod front;
mod garbage;
mod gateway;
mod gkeonprem;
pub mod model;
pub mod routing;
mod seca;
mod service;
#[cfg(test)]
mod tests;

pub use access::{
    Account, Admission, Bucket, Caller, Connection, Guests, Invitation, KubeconfigRequest,
    NewKubeconfig, NewToken, Principal, Realm, Revocation, Revoked, TokenRequest,
};
pub use call::{Call, Query};
pub use failure::{Cause, Failure, Result};
pub use gateway::Gateway;
pub use gkeonprem::flat;
pub use model::Offer;
