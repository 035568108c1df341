//! Why a helper process failed.

use std::{io, path::PathBuf};

use ipnet::Ipv4Net;
use nix::errno::Errno;
use stockman_api::Cidr;

use super::cgroups::Unusable;

pub type Result<T, E = HelperError> = std::result::Result<T, E>;

/// The helper prints this as one line, so each message includes its source. The manager takes every
/// one for transient: the host's owner can mend any of them, and no Machine is at fault.
#[derive(Debug, thiserror::Error)]
pub enum HelperError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    SystemCall(#[from] Errno),
    #[error(transparent)]
    Job(#[from] serde_json::Error),
    #[error(transparent)]
    Prefix(#[from] ipnet::PrefixLenError),
    #[error(transparent)]
    Cgroups(#[from] Unusable),
    #[error("no machine was named")]
    NoMachine,
    #[error("no volume was named")]
    NoVolume,
    #[error("the machine was deleted")]
    MachineDeleted,
    #[error("the machine runs already")]
    MachineRunning,
    /// The test peers, which start a router of their own, accept this exact message.
    #[error("the router runs already")]
    RouterRunning,
    #[error("no router holds {}", .0.display())]
    NoRouter(PathBuf),
    #[error("the host has a route to {route}, inside this home's range {range}; remove that route")]
    RouteInRange { route: Ipv4Net, range: Cidr },
    #[error("pasta cannot start: {0}")]
    Pasta(String),
    #[error("cannot mount {} on {}: {source}", .from.display(), .on.display())]
    Mount { from: PathBuf, on: PathBuf, source: Errno },
    #[error("cannot attach the machine's disk: {0}")]
    Disk(String),
    #[error("cannot set up the machines' network: {0}")]
    Network(#[source] Box<Self>),
    #[error("cannot connect the machine: {0}")]
    Connect(#[source] Box<Self>),
    #[error("cannot prepare the machine's files: {0}")]
    Files(#[source] Box<Self>),
    #[error("cannot make namespaces; in a container, run it privileged: {0}")]
    Namespaces(#[source] Box<Self>),
    #[error("the kernel cannot make a {module} link ({source}); run `modprobe {module}`")]
    NoLinkModule { module: &'static str, source: io::Error },
    #[error("the kernel cannot do NAT ({0}); run `modprobe nf_tables nft_masq`")]
    NoNat(#[source] io::Error),
    #[error("the home has no parent")]
    NoParentFolder,
    #[error("overlayfs does not work in {} ({source}); run `modprobe overlay`, or put --home on ext4, XFS or Btrfs", .place.display())]
    NoOverlay { place: PathBuf, source: Errno },
}
