//! What Stockman takes from each package, and where a machine keeps it.

use serde::{Deserialize, Serialize};
use stockman_api::Digest;

use crate::archive::Archive;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    Etcd,
    Containerd,
    Runc,
    Libseccomp,
    Cni,
    Coredns,
    Busybox,
    Nftables,
    Helm,
}

#[derive(Clone, Debug, Serialize)]
pub struct Package {
    #[serde(skip)]
    pub name: String,
    pub source: Source,
    /// Install paths. Each is found in the archives by its last part.
    pub wanted: &'static [&'static str],
}

#[derive(Clone, Debug, Serialize)]
pub enum Source {
    Archives(Vec<Archive>),
    Debian(Debian),
}

/// Debian drops superseded files, so these rest on apt's signatures and a least version.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Debian {
    pub packages: &'static [&'static str],
    /// Of the first package.
    pub at_least: &'static str,
}

pub const KUBERNETES: &[&str] = &[
    "bin/kube-apiserver",
    "bin/kube-controller-manager",
    "bin/kube-scheduler",
    "bin/kubelet",
    "bin/kube-proxy",
    "bin/kubectl",
];

/// Debian 13's nft needs Debian 13's libraries, so it brings them along.
pub const NFT_LAUNCHER: &str = r#"#!/bin/sh
own="${0%/*}/../nft"
exec "$own/ld-linux-x86-64.so.2" --library-path "$own" "$own/nft" "$@"
"#;

impl Package {
    /// Changes whenever the package's content could.
    pub fn key(&self) -> Digest {
        Digest::of_json(self)
    }
}

impl Tool {
    pub const ALL: [Tool; 9] = {
        use Tool::*;
        [Etcd, Containerd, Runc, Libseccomp, Cni, Coredns, Busybox, Nftables, Helm]
    };

    pub fn wanted(self) -> &'static [&'static str] {
        match self {
            Tool::Etcd => &["bin/etcd", "bin/etcdutl"],
            Tool::Containerd => &["bin/containerd", "bin/containerd-shim-runc-v2", "bin/ctr"],
            Tool::Runc => &["bin/runc"],
            Tool::Libseccomp => &["lib/libseccomp.so.2"],
            Tool::Cni => {
                &["cni/bridge", "cni/host-local", "cni/loopback", "cni/portmap", "cni/ptp"]
            }
            Tool::Coredns => &["bin/coredns"],
            Tool::Helm => &["bin/helm"],
            Tool::Busybox => &["bin/busybox"],
            Tool::Nftables => &[
                "nft/nft",
                "nft/ld-linux-x86-64.so.2",
                "nft/libbsd.so.0",
                "nft/libc.so.6",
                "nft/libedit.so.2",
                "nft/libgmp.so.10",
                "nft/libjansson.so.4",
                "nft/libmd.so.0",
                "nft/libmnl.so.0",
                "nft/libnftables.so.1",
                "nft/libnftnl.so.11",
                "nft/libtinfo.so.6",
                "nft/libxtables.so.12",
            ],
        }
    }

    pub fn in_debian(self) -> Option<Debian> {
        let (packages, at_least): (&[&str], _) = match self {
            // The API server's watch progress requests need this.
            Tool::Etcd => (&["etcd-server"], "3.5.13"),
            // Older ones have no CDI, and start a pod without the device that it claimed.
            Tool::Containerd => (&["containerd"], "1.7"),
            Tool::Busybox => (&["busybox-static"], "1:1.35"),
            Tool::Nftables => (
                &[
                    "nftables",
                    "libbsd0",
                    "libc6",
                    "libedit2",
                    "libgmp10",
                    "libjansson4",
                    "libmd0",
                    "libmnl0",
                    "libnftables1",
                    "libnftnl11",
                    "libtinfo6",
                    "libxtables12",
                ],
                "1.0.1",
            ),
            _ => return None,
        };
        Some(Debian { packages, at_least })
    }
}
