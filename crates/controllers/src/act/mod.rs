//! The real world, as the steps reach it. Nothing here decides anything.

pub mod addon_trial;
mod addons;
mod addresses;
mod agent_log;
pub mod backups;
mod core_addons;
mod credentials;
mod etcd;
pub mod events;
pub mod instances;
mod issuers;
pub mod limits;
mod managed_objects;
mod metrics_api;
mod nodes;
pub mod pods;
pub mod programs;
mod protection;
mod remediation;
mod runtime;
mod signing;
pub mod store_issuers;
mod tasks;
pub mod upgrade_survey;
mod volumes;
mod world;
