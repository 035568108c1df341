//! What the providers of remote machines share: sessions, owner tags, HTTP and cloud-init.

pub mod boot;
mod console;
pub mod http;
pub mod json;
mod native_spec;
mod security_fields;
mod sessions;
mod spec;
pub mod ssh;
pub mod tags;
mod time_limit;
mod unknown_fields;
pub mod vendor_file;
mod wait;
pub mod xml;

pub use console::log_chunk;
pub(crate) use native_spec::specs;
pub use native_spec::{NativeProviderSpec, native_spec};
pub use sessions::{Connect, Sessions};
pub use spec::{every_zones_spec, first_zones_spec, only, provider_spec};
pub use wait::wait;
