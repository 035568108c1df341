//! A libvirt Site's hosts.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

/// A host that runs libvirt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hypervisor {
    /// The Site's zone that this host is.
    pub zone: String,
    /// As virsh takes it: `qemu:///system`, `qemu+ssh://USER@HOST/system` or `qemu+tls://HOST/system`.
    pub uri: String,
    /// For SSH: its server's public key, like `ssh-ed25519 AAAA...`. No other is accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_key: Option<String>,
}

/// How a libvirt daemon is reached. With no `socket`, the usual ones are tried.
#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    Local { socket: Option<PathBuf> },
    Ssh { user: String, host: String, port: u16, socket: Option<PathBuf> },
    Tls { host: String, port: u16 },
}

impl Hypervisor {
    pub const LOCAL_URI: &str = "qemu:///system";

    /// The error is the fix.
    pub fn transport(&self) -> Result<Transport, &'static str> {
        const FORMS: &str =
            "write qemu:///system, qemu+ssh://USER@HOST/system or qemu+tls://HOST/system";
        let uri = Url::parse(&self.uri).or(Err(FORMS))?;
        if uri.password().is_some() {
            return Err("remove the password, and put a key in the Site's Secret");
        }
        if uri.query_pairs().any(|(name, _)| name != "socket") {
            return Err(
                "of its parameters only `socket` is read; put keys and certificates in the Site's Secret",
            );
        }
        let socket = uri.query_pairs().next().map(|(_, path)| PathBuf::from(&*path));
        let host = uri.host_str().filter(|host| !host.is_empty());
        let host = host.map(|host| host.trim_matches(['[', ']']).to_owned());
        match (uri.scheme(), host, uri.path()) {
            ("qemu" | "qemu+unix", None, "/system") => Ok(Transport::Local { socket }),
            ("qemu+ssh", Some(host), "/system") => {
                let user = Some(uri.username()).filter(|user| !user.is_empty()).unwrap_or("root");
                Ok(Transport::Ssh {
                    user: user.to_owned(),
                    host,
                    port: uri.port().unwrap_or(22),
                    socket,
                })
            }
            ("qemu" | "qemu+tls", Some(host), "/system") if socket.is_none() => {
                Ok(Transport::Tls { host, port: uri.port().unwrap_or(16514) })
            }
            _ => Err(FORMS),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_is_read_as_virsh_reads_it_and_nothing_in_it_is_ignored() {
        let read = |uri: &str| {
            Hypervisor { zone: "a".into(), uri: uri.into(), host_key: None }.transport()
        };
        assert_eq!(read("qemu:///system"), Ok(Transport::Local { socket: None }));
        assert_eq!(
            read("qemu+unix:///system?socket=/a%20b"),
            Ok(Transport::Local { socket: Some("/a b".into()) })
        );
        assert_eq!(
            read("qemu://[::1]/system"),
            Ok(Transport::Tls { host: "::1".into(), port: 16514 })
        );
        let ssh =
            Transport::Ssh { user: "root".into(), host: "h".into(), port: 2222, socket: None };
        assert_eq!(read("qemu+ssh://h:2222/system"), Ok(ssh));
        for bad in [
            "qemu+tcp://h/system",
            "qemu:///session",
            "qemu+ssh://u:p@h/system",
            "qemu://h/system?no_verify=1",
            "h",
        ] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
