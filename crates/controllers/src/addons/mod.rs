//! Add-ons, as releases of the real Helm. A release's description says what it was made from, so
//! the cluster itself tells whether it has to be upgraded.

mod drift;
mod helm;
mod jail;
mod material;
mod objects;
mod records;
mod release;

pub use helm::dry_run;
pub use release::{discard, keep, remove, survey};
