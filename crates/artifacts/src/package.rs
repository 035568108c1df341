//! What Stockman takes from each package, and where a machine keeps it.

use serde::{Deserialize, Serialize};
use serde_json::json;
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
    Passt,
}

#[derive(Clone, Debug)]
pub struct Package {
    pub name: String,
    /// A later one is used only if those before it cannot be reached.
    pub sources: Vec<Source>,
    /// Install paths. Each is found in the archives by its last part.
    pub wanted: &'static [&'static str],
}

#[derive(Clone, Debug, Serialize)]
pub enum Source {
    Archives(Vec<Archive>),
    Debian(Debian),
}

/// For a host that reaches a Debian mirror and little else. Debian drops superseded files, so these
/// rest on apt's signatures and a range of versions.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Debian {
    pub suite: &'static str,
    pub packages: &'static [&'static str],
    /// These two are of the first package.
    pub at_least: &'static str,
    pub below: &'static str,
}

pub const DEBIAN_13: &str = "trixie";
pub const DEBIAN_14: &str = "forky";

pub const KUBERNETES: &[&str] = &[
    "bin/kube-apiserver",
    "bin/kube-controller-manager",
    "bin/kube-scheduler",
    "bin/kubelet",
    "bin/kube-proxy",
    "bin/kubectl",
];

/// Debian 13's builds of these need Debian 13's libraries, so each has a folder with its own.
pub const SELF_CONTAINED: [&str; 2] = ["nft", "pasta"];

/// The script in `bin` that starts such a program.
pub fn launcher(program: &str) -> String {
    format!(
        r#"#!/bin/sh
own="${{0%/*}}/../{program}"
exec "$own/ld-linux-x86-64.so.2" --library-path "$own" "$own/{program}" "$@"
"#
    )
}

impl Package {
    /// Changes whenever the package's content from that source could.
    pub fn key(&self, source: &Source) -> Digest {
        Digest::of_json(&json!({ "source": source, "wanted": self.wanted }))
    }

    pub fn keys(&self) -> impl Iterator<Item = Digest> {
        self.sources.iter().map(|source| self.key(source))
    }
}

impl Tool {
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
            Tool::Passt => &["pasta/pasta", "pasta/ld-linux-x86-64.so.2", "pasta/libc.so.6"],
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
        let (suite, packages, at_least, below): (_, &[&str], _, _) = match self {
            // Earlier ones can corrupt their data, and a move to 3.6 cannot be rolled back.
            Tool::Etcd => (DEBIAN_14, &["etcd-server"], "3.5.28", "3.6~"),
            Tool::Containerd => (DEBIAN_14, &["containerd"], "2.1", "3~"),
            Tool::Busybox => (DEBIAN_13, &["busybox-static"], "1:1.35", "1:2~"),
            Tool::Nftables => (
                DEBIAN_13,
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
                "2~",
            ),
            // Earlier ones cannot start on a host that has no default route.
            Tool::Passt => (DEBIAN_13, &["passt", "libc6"], "0.0~git20250503", "1"),
            _ => return None,
        };
        Some(Debian { suite, packages, at_least, below })
    }
}
