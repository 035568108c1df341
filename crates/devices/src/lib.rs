//! Device selectors, and the way from `resource.k8s.io/v1alpha2` to `v1`. No I/O.

pub mod class;
pub mod convert;
mod cost;
mod library;
mod old_selector;
mod selector;
mod vendors;

pub use selector::{Device, Selector};

/// The items of a list, or none.
pub fn items(list: &serde_json::Value) -> impl Iterator<Item = &serde_json::Value> + Clone {
    list.as_array().into_iter().flatten()
}

/// A text, or an empty one.
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}
