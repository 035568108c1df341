//! vSphere. A machine is a clone of a template, and its owner tags are in its advanced settings.

mod build;
mod clone;
mod declaration;
mod disks;
mod identity;
#[cfg(test)]
mod mock;
mod provider;
mod session;
mod soap;
mod spec;
#[cfg(test)]
mod tests;
mod virtual_machine;
mod xml;

pub use declaration::REGISTRATION;
