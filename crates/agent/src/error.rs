//! Why the agent could not do something. The text goes to its log, and to its Machine's status.

use std::{io, path::PathBuf, process::ExitStatus};

use kube::runtime::watcher;
use stockman_api::agent::USER_DATA_FILE;

use crate::{causes::with_causes, os::Unfit, protocol};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Pki(#[from] stockman_pki::Error),
    #[error(transparent)]
    Etcd(#[from] stockman_etcd::Error),
    #[error(transparent)]
    Manager(#[from] protocol::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),

    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error("{USER_DATA_FILE} is missing; the agent runs on machines that Stockman made")]
    NoUserData,
    #[error("this is no machine of Stockman's; run it as root on one")]
    NotAMachine,
    #[error("this is no control-plane machine; run it as root on one")]
    NotAControlPlaneMachine,
    #[error("those are another cluster's authorities")]
    ForeignAuthorities,
    #[error("the agent is stopping")]
    Stopping(#[from] tokio::sync::watch::error::RecvError),

    #[error("cannot get certificates: {0}")]
    Certificates(#[source] protocol::Error),
    #[error("cannot install {path}: {source}")]
    Install { path: String, source: Box<Error> },
    #[error(
        "the manager's copy fails its checksum; run `stockman artifacts fetch`, and restart the manager"
    )]
    Checksum,
    #[error("containerd does not answer")]
    ContainerdSilent,
    /// It holds what `ctr` printed.
    #[error("{0}")]
    Ctr(String),
    #[error("cannot set sysctl {name}: {source}")]
    Sysctl { name: String, source: io::Error },
    #[error("commands[{0}] takes too long")]
    BootCommandTimedOut(usize),
    #[error("commands[{index}] ended with {status}: {last_line}")]
    BootCommandFailed { index: usize, status: ExitStatus, last_line: String },
    #[error("kube-controller-manager would fail as the leader: {0}")]
    FailsAsLeader(String),
    #[error("cannot run {program}: {cause}")]
    CannotRun { program: String, cause: String },
    #[error("etcd's data in {} is gone; replace this machine", .0.display())]
    EtcdDataLost(PathBuf),
    #[error("this machine runs no {name:?}; {suggestion}")]
    NoSuchLog { name: String, suggestion: String },

    #[error("the cluster's authority cannot be used: {}", with_causes(.0))]
    Probe(#[from] reqwest::Error),
    #[error("{}", with_causes(.0))]
    Kubeconfig(#[source] Box<kube::config::KubeconfigError>),
    #[error("{}", with_causes(.0))]
    Kube(#[source] Box<kube::Error>),
    #[error("{}", with_causes(.0))]
    Watch(#[source] Box<watcher::Error>),
    #[error("the watch of {0} ended")]
    WatchEnded(&'static str),
    #[error("listing {0} takes too long")]
    ListTimedOut(&'static str),
    #[error("the claim has been replaced")]
    ClaimReplaced,
}

impl Error {
    /// Whether the same step can succeed later, with nobody mending anything.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Etcd(error) => error.is_retryable(),
            Self::Manager(error) | Self::Certificates(error) => error.is_retryable(),
            Self::Install { source, .. } => source.is_retryable(),
            Self::Io(_)
            | Self::ContainerdSilent
            | Self::Ctr(_)
            | Self::BootCommandTimedOut(_)
            | Self::BootCommandFailed { .. }
            | Self::Kubeconfig(_)
            | Self::Kube(_)
            | Self::Watch(_)
            | Self::WatchEnded(_)
            | Self::ListTimedOut(_) => true,
            Self::Pki(_)
            | Self::Json(_)
            | Self::Unfit(_)
            | Self::NoUserData
            | Self::NotAMachine
            | Self::NotAControlPlaneMachine
            | Self::ForeignAuthorities
            | Self::Stopping(_)
            | Self::Checksum
            | Self::Sysctl { .. }
            | Self::EtcdDataLost(_)
            | Self::NoSuchLog { .. }
            | Self::FailsAsLeader(_)
            | Self::CannotRun { .. }
            | Self::Probe(_)
            | Self::ClaimReplaced => false,
        }
    }
}

// kube's errors are boxed, since they would make every result several times as large.
impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Kube(error.into())
    }
}

impl From<kube::config::KubeconfigError> for Error {
    fn from(error: kube::config::KubeconfigError) -> Self {
        Self::Kubeconfig(error.into())
    }
}

impl From<watcher::Error> for Error {
    fn from(error: watcher::Error) -> Self {
        Self::Watch(error.into())
    }
}
