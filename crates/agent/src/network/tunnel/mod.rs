//! How API servers reach kubelets and pods: over connections that the nodes have dialled, so that
//! nodes may sit behind NAT.
//!
//! Each node keeps one spare connection to each control-plane machine, and dials the next when that
//! is used. The node dials, but is TLS's server, so its kubelet's certificate proves its address:
//!
//! 1. The node sends its address, as four bytes. The TLS handshake follows.
//! 2. When the connection is needed, the control plane sends `HOST:PORT` and a line feed.
//! 3. The node connects there and answers with one byte. All that follows is passed through.

pub mod hub;
pub mod spoke;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use stockman_api::agent::Identity;

use crate::components::{CA, ConfigDir};

/// Where the API server sends its CONNECT requests.
pub const SOCKET: &str = "/run/stockman-tunnels.sock";
const PORT: u16 = 6444;
const CONNECTED: u8 = 1;
const REFUSED: u8 = 0;
const LONGEST_LINE: u64 = 1024;
const TIMEOUT: Duration = Duration::from_secs(5);

/// Read for each connection, so that renewals need no restart.
struct Material {
    roots: Arc<RootCertStore>,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Material {
    fn read(config: &ConfigDir, identity: Identity) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(config.path(CA))?)?;
        let chain = CertificateDer::pem_file_iter(config.certificate(identity))?
            .collect::<Result<_, _>>()?;
        Ok(Self {
            roots: roots.into(),
            chain,
            key: PrivateKeyDer::from_pem_file(config.key(identity))?,
        })
    }
}
