//! Device selectors, and the way from `resource.k8s.io/v1alpha2` to `v1`. No I/O.

pub mod class;
pub mod convert;
mod cost;
mod error;
mod json;
mod library;
mod old_selector;
mod selector;
mod vendors;

pub use error::{ConvertError, SelectorError};
pub use json::{items, text};
pub use selector::{Device, Selector};
