//! Every decision that Stockman makes, as a function of a snapshot and a time.
//!
//! There is no I/O, clock or async here. The controllers fill the snapshot and carry out the plan.

mod cluster;
mod departure;
mod explain;
mod forecast;
mod machine;
mod machine_set;
mod objects;
mod orphans;
mod pass;
mod plan;
mod pool;
mod repair;
mod site;
mod snapshot;
mod waiting;

use jiff::Timestamp;

pub use explain::*;
pub use forecast::*;
pub use machine::first_taints;
use pass::Pass;
pub use plan::*;
pub use snapshot::*;
pub use waiting::*;

/// The scope of what lives in no namespace: Sites, and instances without a Machine.
pub const GLOBAL: &str = "";

/// The next steps for one namespace, or for [`GLOBAL`].
pub fn plan(snapshot: &Snapshot, namespace: &str, now: Timestamp) -> Plan {
    let Some(mut pass) = Pass::new(snapshot, namespace, now) else { return Plan::default() };
    if namespace == GLOBAL {
        site::plan(&mut pass);
        orphans::plan(&mut pass);
    } else if pass.has_observed() {
        // Machines go first, since their owners' decisions rest on how they are doing.
        let progress = machine::plan(&mut pass);
        pool::plan(&mut pass, &progress);
        machine_set::plan(&mut pass, &progress);
        repair::plan(&mut pass);
        cluster::plan(&mut pass, &progress);
    } else {
        return Plan { observing: true, ..Plan::default() };
    }
    pass.plan
}
