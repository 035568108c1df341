//! Manifests, from the user's files to the store.

mod addons;
mod check;
mod collection;
mod exports;
mod files;
mod known;
mod repository;
mod send;
mod templates;

pub use collection::Manifests;
pub use files::values;
pub use known::Known;
pub use send::{Effect, Verb};
