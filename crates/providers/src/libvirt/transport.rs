//! Reaches one host's libvirt daemon: by its socket, through SSH, or by TLS.

use std::{io, path::PathBuf, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use stockman_api::{Fault, FaultKind, Hypervisor, StringMap, Transport};
use tokio::{
    io::AsyncReadExt,
    net::{TcpStream, UnixStream},
};
use tokio_rustls::TlsConnector;

use super::rpc::{Connection, in_time};
use crate::{Result, cloud::ssh::Ssh};

/// That of the one daemon or of its proxy, and that of QEMU's own where libvirt is split up.
const SOCKETS: [&str; 2] = ["/var/run/libvirt/libvirt-sock", "/var/run/libvirt/virtqemud-sock"];

pub enum Dialler {
    Local { sockets: Vec<PathBuf> },
    Ssh { ssh: Ssh, address: (String, u16), user: String, host_key: String, sockets: Vec<PathBuf> },
    Tls { connector: TlsConnector, address: (String, u16) },
}

fn denied(message: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Denied, message)
}

fn tls(secret: &StringMap) -> Result<TlsConnector> {
    let pem = |key: &str| {
        let text = secret
            .get(key)
            .ok_or_else(|| denied(format!("its Secret has no key {key}; add it")))?;
        Ok::<_, Fault>(text.trim_start_matches('\u{feff}').as_bytes())
    };
    let unreadable = |key: &str| denied(format!("its Secret's {key} cannot be read; correct it"));
    let certificates = |key: &str| {
        let all: Vec<_> = CertificateDer::pem_slice_iter(pem(key)?).flatten().collect();
        if all.is_empty() { Err(unreadable(key)) } else { Ok(all) }
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates("ca.crt")?);
    let key = PrivateKeyDer::from_pem_slice(pem("tls.key")?).map_err(|_| unreadable("tls.key"))?;
    let config = ClientConfig::builder_with_provider(stockman_pki::install_tls())
        .with_safe_default_protocol_versions();
    let config = config.map_err(Fault::transient)?.with_root_certificates(roots);
    let config = config.with_client_auth_cert(certificates("tls.crt")?, key);
    Ok(Arc::new(
        config.map_err(|_| denied("its Secret's tls.key is not that of tls.crt; correct one"))?,
    )
    .into())
}

impl Dialler {
    /// It reads the keys, and calls no host.
    pub fn new(host: &Hypervisor, secret: &StringMap) -> Result<Self> {
        let sockets = |given: Option<PathBuf>| {
            given.map_or(SOCKETS.map(PathBuf::from).into(), |given| vec![given])
        };
        Ok(match host.transport().map_err(denied)? {
            Transport::Local { socket } => Self::Local { sockets: sockets(socket) },
            Transport::Ssh { user, host: name, port, socket } => Self::Ssh {
                ssh: Ssh::new(secret)?,
                address: (name, port),
                user,
                host_key: host.host_key.clone().unwrap_or_default(),
                sockets: sockets(socket),
            },
            Transport::Tls { host, port } => {
                Self::Tls { connector: tls(secret)?, address: (host, port) }
            }
        })
    }

    pub async fn dial(&self) -> Result<Connection> {
        let no_socket = |sockets: &[PathBuf]| {
            let first = sockets.first().cloned().unwrap_or_default();
            let fix = "install libvirt and QEMU, start libvirtd, and let the user open that socket";
            Fault::transient(format!("libvirt does not answer at {}; {fix}", first.display()))
        };
        match self {
            Self::Local { sockets } => {
                for socket in sockets {
                    if let Ok(stream) = UnixStream::connect(socket).await {
                        return Ok(Connection::new(stream, ()));
                    }
                }
                Err(no_socket(sockets))
            }
            Self::Ssh { ssh, address: (host, port), user, host_key, sockets } => {
                let session = ssh.log_in((host, *port), user, host_key).await?;
                for socket in sockets {
                    let opened = session.channel_open_direct_streamlocal(socket.to_string_lossy());
                    if let Ok(channel) = opened.await {
                        return Ok(Connection::new(channel.into_stream(), session));
                    }
                }
                Err(no_socket(sockets))
            }
            Self::Tls { connector, address } => {
                let name = ServerName::try_from(address.0.clone()).map_err(Fault::transient)?;
                let stream = in_time(async {
                    let stream = TcpStream::connect((address.0.as_str(), address.1)).await?;
                    stream.set_nodelay(true)?;
                    let mut stream = connector.connect(name, stream).await?;
                    // The daemon says with one byte that it accepts the client's certificate.
                    match stream.read_u8().await {
                        Ok(1) => Ok(stream),
                        _ => Err(io::Error::other(
                            "it hangs up; see that it trusts the Secret's tls.crt",
                        )),
                    }
                });
                Ok(Connection::new(stream.await?, ()))
            }
        }
    }
}
