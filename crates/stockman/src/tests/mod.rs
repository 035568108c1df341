//! Runs commands as a user would type them, against a simulated store and a simulated manager.

mod access;
mod changes;
mod fixtures;
mod harness;
mod home;
mod life_cycle;
mod manifests;
mod reading;
mod simulated_manager;
mod store_revision;
mod waiting;
