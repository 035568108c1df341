//! Every decision that Stockman makes, as a function of a snapshot and a time.
//!
//! There is no I/O, clock or async here. The controllers fill the snapshot and carry out the plan.
//!
//! The modules form layers, and each builds on those that this table lists before it.
//!
//! | Layer | Modules | Job |
//! |---|---|---|
//! | Data | `snapshot`, `plan`, `task`, `waiting`, `explanation`, `objects`, `scheduling`, `etcd_upkeep`, `local_volumes` | What is known, what follows from that alone, and what is asked for |
//! | The pass | `pass`, `quota`, `unreadable` | Collects writes and tasks, within limits |
//! | Facts | `facts` | Questions that several rules ask, such as whether etcd can spare a member |
//! | Rules | `machine`, `machine_set`, `pool`, `autoscaler`, `repair`, `control_plane`, `revision`, `template`, `cluster`, and the other files | One kind of object or of decision each |
//! | Order | `rule_order` | [`plan()`], which runs the rules. Start reading here. |
//! | Previews | `explain`, `forecast`, `prune`, `takeover` | Run the planner to answer a person |

pub mod access;
mod addon_objects;
mod autoscaler;
pub mod backups;
mod cluster;
mod control_plane;
mod cost;
mod departure;
mod detach;
pub mod enrolment;
mod etcd_upkeep;
mod explain;
mod explanation;
mod facts;
#[cfg(test)]
mod fixtures;
mod forecast;
pub mod garbage;
mod local_volumes;
mod machine;
mod machine_set;
pub mod node_config;
mod objects;
mod orphans;
mod pass;
mod plan;
mod pool;
pub mod prune;
mod quota;
mod repair;
mod resource_class;
mod revision;
mod rule_order;
pub mod scheduling;
mod site;
mod snapshot;
mod takeover;
mod task;
mod template;
mod tenancy;
mod unreadable;
mod waiting;

pub use addon_objects::{AddonChange, AddonRendering, Fate, forecast_addons};
pub use autoscaler::{explain_pod, is_in_use as autoscales};
pub use cluster::{
    is_addon_superseded,
    upgrade_checks::{Check, Obstacle},
};
pub use etcd_upkeep::{DEFAULT_ETCD_QUOTA, EtcdUpkeep, next_upkeep, write_obstacle};
pub use explain::explain;
pub use explanation::{Explanation, Link};
pub use facts::programs_in_use;
pub use forecast::{
    Action, Change, Changes, CostChange, InfrastructureChange, TemplateChange, UpgradePreview,
    follow_templates, forecast, note_holds, preview_upgrade, upgrade_queries,
};
pub use machine::first_taints;
pub use plan::{Plan, Verb, Write};
pub use pool::{is_small_change, is_up_to_date};
pub use resource_class::serves_devices;
pub use rule_order::{adoption, etcd_contacts, plan, plan_pool};
pub use snapshot::*;
pub use takeover::{Takeover, takeover};
pub use task::{Subject, Task, TaskKind};
pub use template::{awaited_wave, first_revision};
pub use unreadable::plan_after_panic;
pub use waiting::{Degradation, Doubt, Outcome, Waiting};
