//! The console: its pages in `static/`, and the requests that they make.
//!
//! Those requests are no public interface. Sign-in, tenants' access and every write go through
//! `stockman-gateways`, so the console has the same limits and audit log as the two APIs.

mod changes;
mod deleted;
mod invitations;
mod machines;
mod pages;
mod planning;
mod routes;
mod templates;
#[cfg(test)]
mod tests;
mod views;
mod visibility;

pub use routes::Console;
