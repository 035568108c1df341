//! The language that stories are written in.

mod commands;
mod edits;
mod expect;
mod faults;
mod names;
mod play;
mod story;
mod tests;
mod views;

pub use commands::usages;
pub use play::{assert_passes, play};
