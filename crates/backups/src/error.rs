//! Why a backup cannot be made, found or opened.

use std::io;

use reqwest::StatusCode;
use stockman_api::validation::Problem;

pub type Result<T> = std::result::Result<T, Error>;

pub(crate) type Source = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Policy(#[from] Problem),
    #[error("there is no Secret {0} in stockman-system; add it")]
    NoSecret(String),
    #[error("Secret {secret} has no key {key}; add it")]
    IncompleteSecret { secret: String, key: &'static str },
    #[error("{setting} cannot be used: {}", root_cause(source.as_ref()))]
    Setting { setting: String, source: Source },
    #[error("only its own manager knows where a home's folder is; name it with `directory`")]
    NoHome,
    #[error("{0}")]
    NoRoom(String),
    #[error("it holds no key; use what `stockman backup key` printed")]
    NoKey,
    #[error("it was made with another store's key, or with a later one")]
    WrongKey,
    #[error("it is damaged ({0}); use an earlier backup")]
    Damaged(#[source] Source),
    #[error("it has format {found}, and this stockman reads format {known}; use a newer stockman")]
    NewerFormat { found: u64, known: u64 },
    #[error("it does not say what it holds")]
    NoOrigin(#[source] serde_json::Error),
    #[error("cannot encrypt it: {0}")]
    Encryption(#[from] age::EncryptError),
    /// The repository is a directory, and does not hold the backup.
    #[error("{0}")]
    Absent(#[source] io::Error),
    #[error("the S3 server does not answer: {}", root_cause(.0.as_ref()))]
    Unreachable(#[source] Source),
    #[error(transparent)]
    Refused(#[from] S3Refusal),
    #[error("the answer is no S3 listing; check the endpoint")]
    NoListing(#[source] Source),
    #[error("the S3 server's answer cannot be used: {:.200}", root_cause(.0))]
    Answer(#[source] Box<object_store::Error>),
    #[error("{0}")]
    Io(#[from] io::Error),
}

impl Error {
    pub fn is_absence(&self) -> bool {
        match self {
            Self::Absent(_) => true,
            Self::Refused(refusal) => refusal.code.as_deref() == Some("NoSuchKey"),
            _ => false,
        }
    }

    pub fn is_lack_of_room(&self) -> bool {
        match self {
            Self::NoRoom(_) => true,
            Self::Io(error) => error.kind() == io::ErrorKind::StorageFull,
            _ => false,
        }
    }

    /// Whether the same call can succeed later, with no change to the policy, its Secret, the key
    /// or the backup.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Answer(_) | Self::Io(_) => true,
            Self::Refused(refusal) => refusal.is_retryable(),
            Self::Policy(_)
            | Self::NoSecret(_)
            | Self::IncompleteSecret { .. }
            | Self::Setting { .. }
            | Self::NoHome
            | Self::NoRoom(_)
            | Self::NoKey
            | Self::WrongKey
            | Self::Damaged(_)
            | Self::NewerFormat { .. }
            | Self::NoOrigin(_)
            | Self::Encryption(_)
            | Self::Absent(_)
            | Self::NoListing(_) => false,
        }
    }
}

/// An S3 server's error. It leaves out the rest of the answer, which may repeat the signed request.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the S3 server answered {status} {:.64}", code.as_deref().unwrap_or_default())]
pub struct S3Refusal {
    pub status: StatusCode,
    /// S3's name for the error, such as `NoSuchBucket`.
    pub code: Option<String>,
}

impl S3Refusal {
    pub fn is_retryable(&self) -> bool {
        let is_busy = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
        // AWS reports an upload that stalled with status 400.
        let has_stalled = self.code.as_deref() == Some("RequestTimeout");
        self.status.is_server_error() || is_busy.contains(&self.status) || has_stalled
    }
}

/// The error, and then each of its sources.
pub(crate) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |&cause| cause.source())
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
