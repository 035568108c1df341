//! Certificate authorities, keys and kubeconfigs. Keys are ECDSA P-384, and all text is PEM.

mod authority;
mod credentials;
mod error;
mod host;
mod key;
pub mod kubeconfig;
mod tls;
mod token;

pub use authority::*;
pub use credentials::*;
pub use error::{Error, Result};
pub use host::*;
pub use key::*;
pub use tls::install_tls;
