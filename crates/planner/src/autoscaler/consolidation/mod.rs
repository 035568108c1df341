//! Moves pods onto fewer or cheaper nodes, one move at a time.
//!
//! A move names up to eight Machines that are to go, and may order one in their place. `search` finds
//! the one that saves most. `steps` waits for the new machine, and then closes and drains the others.

mod search;
mod steps;

pub use steps::{begin, carry_on};
