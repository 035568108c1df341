//! The DRA driver: it publishes the machine type's devices, and hands them to containers through CDI.

mod driver;
mod messages;
mod plugin;
#[cfg(test)]
mod tests;

pub use driver::serve;
pub use plugin::dra_resource;
