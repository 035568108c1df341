//! Add-ons, as releases of the real Helm.
//!
//! A release's description says what it was made from, so the cluster itself tells whether it has
//! to be upgraded. Nothing here decides what to keep: callers say which objects to spare.
//!
//! An [`Error`] can quote an add-on's secret values. Show it only through [`Material::describe`].

mod access;
mod apis;
mod drift;
mod error;
mod jail;
mod material;
mod objects;
mod records;
mod release;
mod render;
#[cfg(test)]
mod tests;

pub use access::sign_in;
pub use apis::Apis;
pub use error::Error;
pub use jail::Jail;
pub use material::Material;
pub use objects::delete_object;
pub use release::Release;
pub use render::{declared_apis, render};
