//! Bare metal. A machine is a claim on one of its Site's hosts, which is kept in the Site's status.

mod claim;
mod declaration;
#[cfg(test)]
mod mock;
mod provider;
mod redfish;
mod scripts;
mod session;
mod ssh;
#[cfg(test)]
mod tests;
mod used_hosts;

pub use declaration::REGISTRATION;
