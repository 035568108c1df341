//! The CSI driver of `local`'s volumes.

mod error;
mod loop_device;
mod messages;
mod mounter;
mod plugin;
mod shared;
#[cfg(test)]
mod tests;

pub use loop_device::LoopDevice;
pub use plugin::serve;
