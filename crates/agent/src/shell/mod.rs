//! The machine's end of `stockman shell`.

pub mod frames;
mod session;

pub use session::Session;
