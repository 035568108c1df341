//! Machines in namespaces on the manager's own host.
//!
//! Each has its own process 1, root folder, cgroups and address. They meet in a router namespace,
//! so the host needs one link and no changed setting.

mod boot;
mod cgroups;
mod checks;
mod declaration;
mod error;
mod freeze;
mod helper;
mod helper_main;
mod hosted;
mod init;
mod layout;
mod leases;
mod machines;
mod name_servers;
mod outbound;
mod provider;
mod root;
mod router;
mod site;
mod survey;
#[cfg(test)]
mod tests;
mod volume_copies;
mod volume_store;
mod volumes;

pub(crate) use declaration::REGISTRATION;
pub use helper::Helper;
pub use layout::Host;
pub use machines::{LEAST_FREE_BYTES, Local};
pub(crate) use site::FIRST_SITE;
