//! The objects, and the rules for changing them.

mod defaults;
mod delete;
mod objects;
mod validation;
mod write;

pub use objects::{Change, Key, Store};
pub use write::Writer;
