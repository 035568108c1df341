//! `plan`: what the planner would do to each Machine, found by running it in a world where every
//! step succeeds at once. A preview therefore cannot disagree with what happens.

mod change;
mod compare;
mod dry_run;
mod etcd;
mod holds;
mod infrastructure;
mod templates;
mod upgrades;
mod world;

pub use change::{Action, Change, Changes, CostChange, InfrastructureChange};
pub use dry_run::forecast;
pub use holds::note_holds;
pub use templates::{TemplateChange, follow_templates};
pub use upgrades::{UpgradePreview, preview_upgrade, upgrade_queries};
