//! AWS EC2.

mod absence;
mod api;
mod balancers;
mod credentials;
mod launch;
mod messages;
mod parameters;
mod provider;
mod sdk_http;
mod session;
#[cfg(test)]
mod tests;
mod volumes;

pub use session::Aws;
