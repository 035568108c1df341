//! What can go wrong between this client and etcd.

use std::{io, net::Ipv4Addr, time::Duration};

use stockman_api::etcd::MemberId;
use tonic::Code;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("etcd's client certificate or key cannot be used: {}", root_cause(.0))]
    Credentials(#[source] tonic::transport::Error),
    #[error("cannot reach etcd at {member}: {}", root_cause(source.as_ref()))]
    Unreachable { member: Ipv4Addr, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("etcd at {member} timed out after {timeout:?}")]
    TimedOut { member: Ipv4Addr, timeout: Duration },
    #[error("{}", .0.message())]
    Refused(#[source] tonic::Status),
    #[error("etcd's answer has no valid {0}")]
    Malformed(&'static str),
    #[error("a member has no IPv4 address")]
    NoMemberAddress,
    #[error("etcd has no leader")]
    NoLeader,
    #[error("the members have changed meanwhile")]
    MembersChanged,
    #[error("no such member: {:x}", .0.0)]
    NoSuchMember(MemberId),
    #[error("etcd's snapshot was cut short")]
    SnapshotCutShort,
    #[error("etcd's snapshot fails its checksum")]
    SnapshotChecksum,
    #[error("cannot run etcdutl: {0}")]
    EtcdutlStart(#[source] io::Error),
    /// It holds the last line that the program printed.
    #[error("etcdutl: {0}")]
    EtcdutlFailed(String),
    #[error("etcdutl gives the snapshot no revision: {0}")]
    EtcdutlStatus(#[source] serde_json::Error),
}

impl Error {
    /// A status that etcd sent has no source. One that tonic made of a broken connection has.
    pub(crate) fn from_status(member: Ipv4Addr, status: tonic::Status) -> Self {
        if std::error::Error::source(&status).is_some() {
            Self::Unreachable { member, source: status.into() }
        } else {
            Self::Refused(status)
        }
    }

    /// Whether the same request can succeed later, with nobody mending anything.
    pub fn is_retryable(&self) -> bool {
        match self {
            // etcd answers `FailedPrecondition` for a learner that is still catching up, and
            // `NotFound` for one that is added again within a second of its removal.
            Self::Refused(status) => !matches!(
                status.code(),
                Code::InvalidArgument
                    | Code::AlreadyExists
                    | Code::PermissionDenied
                    | Code::Unauthenticated
                    | Code::OutOfRange
                    | Code::Unimplemented
            ),
            Self::Io(_)
            | Self::Unreachable { .. }
            | Self::TimedOut { .. }
            | Self::NoLeader
            | Self::MembersChanged
            | Self::SnapshotCutShort
            | Self::SnapshotChecksum
            | Self::EtcdutlStart(_) => true,
            Self::Credentials(_)
            | Self::Malformed(_)
            | Self::NoMemberAddress
            | Self::NoSuchMember(_)
            | Self::EtcdutlFailed(_)
            | Self::EtcdutlStatus(_) => false,
        }
    }
}

/// tonic's own text is only "transport error". The last error of the chain says what happened.
fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
