//! A backup's name: its folder, and when it was taken.

use std::{fmt, str::FromStr};

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};

const TIME: &str = "%Y%m%dT%H%M%S%.3fZ";

/// Only what Stockman would have written parses, so no other file is listed or ever deleted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BackupName {
    pub taken: Timestamp,
    pub folder: String,
}

impl fmt::Display for BackupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}.age", self.folder, self.taken.strftime(TIME))
    }
}

impl FromStr for BackupName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parse = || {
            let (folder, file) = text.split_once('/')?;
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
            let time = DateTime::strptime(TIME, file.strip_suffix(".age")?).ok()?;
            let name =
                Self { taken: TimeZone::UTC.to_timestamp(time).ok()?, folder: folder.to_owned() };
            let is_folder =
                folder.chars().all(is_plain) && folder.contains('.') && !folder.starts_with('.');
            (is_folder && name.to_string() == text).then_some(name)
        };
        parse().ok_or_else(|| {
            anyhow::anyhow!("{text:?} is no backup's name; see `stockman backup list`")
        })
    }
}

impl TryFrom<String> for BackupName {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}

impl From<BackupName> for String {
    fn from(name: BackupName) -> String {
        name.to_string()
    }
}
