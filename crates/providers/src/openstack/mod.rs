//! OpenStack.

mod absence;
mod adopt;
mod api;
mod build;
mod clouds_yaml;
mod declaration;
mod delete;
mod foreign;
mod json;
mod login;
#[cfg(test)]
mod mock;
mod owned_resources;
mod plan;
mod ports;
mod provider;
mod quotas;
mod replies;
mod requests;
mod session;
mod spec;
#[cfg(test)]
mod tests;

pub use declaration::REGISTRATION;
