//! Certificate authorities, keys and kubeconfigs. Keys are ECDSA P-256, and all text is PEM.

mod authority;
mod credentials;
mod error;
mod files;
mod host;
mod key;
pub mod kubeconfig;
mod manager;
mod signers;
mod tls;
mod token;

pub use authority::*;
pub use credentials::*;
pub use error::{Error, Result};
pub use files::Files;
pub use host::*;
pub use key::*;
pub use manager::ManagerCredentials;
pub use signers::{Order, Signer};
pub use tls::install_tls;
