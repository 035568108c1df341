//! A NodePool, as one MachineSet for each revision and zone.

mod group;
mod health_check;
mod in_place;
mod marks;
mod reconcile;
mod resize;
mod template;
mod up_to_date;

pub use marks::TOO_OLD;
pub use reconcile::{is_small_change, plan};
pub use resize::{excess, hold_on_replacements};
pub use template::machine_spec;
#[cfg(test)]
pub use template::new_set;
pub use up_to_date::{are_current, is_on_unlisted_host, is_up_to_date};
