//! The machine's operating system: what it is like, whether it is fit, and what it has to be told.

mod checks;
mod facts;
mod prepare;

pub use checks::{Unfit, check_clock, check_kernel_and_swap};
pub use facts::OsFacts;
pub use prepare::{load_modules, protect_from_oom_killer, tell_console};
