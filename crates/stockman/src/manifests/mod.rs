//! Manifests, from the user's files to the store.

mod addons;
mod check;
mod collection;
mod exports;
mod files;
mod known;
mod origins;
mod repository;
mod send;
mod templates;

pub use collection::Manifests;
pub use files::{STANDARD_INPUT, values};
pub use known::Known;
pub use origins::{Origins, set_origin};
