//! The console: its pages in `static/`, and the requests that they make.
//!
//! Those requests are no public interface. Sign-in, tenants' access and every write go through
//! `stockman-gateways`, so the console has the same limits and audit log as the two APIs.

mod changes;
mod invitations;
mod pages;
mod planning;
mod routes;
mod sign_in;
#[cfg(test)]
mod tests;
mod views;
mod visibility;
mod visit;

pub use routes::Console;
