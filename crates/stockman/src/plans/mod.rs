//! A plan: asking the manager for one, putting it into words, and saving it.

mod fields;
mod markdown;
mod proposal;
mod saved;
mod words;

pub use markdown::markdown;
pub use proposal::Proposal;
pub use saved::SavedPlan;
pub use words::{line, lines};
