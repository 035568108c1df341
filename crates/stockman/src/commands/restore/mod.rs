//! `restore cluster` and `restore store`.

mod cluster;
mod other_home;
mod progress;
mod store;
mod volumes;

pub use cluster::restore as cluster;
pub use store::restore as store;
