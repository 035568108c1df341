//! Puts programs and images on the machine, and replaces the agent itself.

pub mod images;
mod install;
mod update;

pub use install::{Installer, Programs};
pub use update::{Mismatch, Updater};
