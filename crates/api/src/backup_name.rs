//! A backup's name: its folder, when it was taken, and ahead of what.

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
    /// `None` for one that was scheduled or asked for.
    pub before: Option<RiskyStep>,
}

/// What Stockman takes a backup ahead of, so that it can be undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RiskyStep {
    Upgrade,
    Rotation,
    Restore,
    Deletion,
}

impl RiskyStep {
    const ALL: [Self; 4] = [Self::Upgrade, Self::Rotation, Self::Restore, Self::Deletion];

    fn suffix(self) -> &'static str {
        match self {
            Self::Upgrade => ".before-upgrade",
            Self::Rotation => ".before-rotation",
            Self::Restore => ".before-restore",
            Self::Deletion => ".before-deletion",
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no backup's name; see `stockman backup list`")]
pub struct NoBackupName(String);

impl BackupName {
    /// A name holds whole milliseconds, and has to equal itself when it is read back.
    pub fn new(folder: String, now: Timestamp, before: Option<RiskyStep>) -> Self {
        let taken = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
        Self { taken, folder, before }
    }

    /// The name without its folder.
    pub fn file(&self) -> String {
        format!("{}{}.age", self.taken.strftime(TIME), self.before.map_or("", RiskyStep::suffix))
    }

    /// Returns true if a backup could lie in a folder of that name, which then cannot be a path.
    pub fn is_folder(folder: &str) -> bool {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        folder.chars().all(is_plain) && folder.contains('.') && !folder.starts_with('.')
    }

    /// The namespace of the cluster that it was taken of, or the store's prefix.
    pub fn namespace(&self) -> &str {
        self.folder.split('.').next().unwrap_or_default()
    }
}

impl fmt::Display for BackupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.folder, self.file())
    }
}

impl FromStr for BackupName {
    type Err = NoBackupName;

    fn from_str(text: &str) -> Result<Self, NoBackupName> {
        let parse = || {
            let (folder, file) = text.split_once('/')?;
            let stem = file.strip_suffix(".age")?;
            let before = RiskyStep::ALL.into_iter().find(|step| stem.ends_with(step.suffix()));
            let time = stem.strip_suffix(before.map_or("", RiskyStep::suffix))?;
            let taken = TimeZone::UTC.to_timestamp(DateTime::strptime(TIME, time).ok()?).ok()?;
            let name = Self { taken, folder: folder.to_owned(), before };
            (Self::is_folder(folder) && name.to_string() == text).then_some(name)
        };
        parse().ok_or_else(|| NoBackupName(text.to_owned()))
    }
}

impl TryFrom<String> for BackupName {
    type Error = NoBackupName;

    fn try_from(text: String) -> Result<Self, NoBackupName> {
        text.parse()
    }
}

impl From<BackupName> for String {
    fn from(name: BackupName) -> String {
        name.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_its_folder_and_its_time() {
        let text = "my-shop_1.a/20260102T030405.678Z.age";
        let name: BackupName = serde_json::from_value(text.into()).unwrap();
        assert_eq!(name.folder, "my-shop_1.a");
        assert_eq!(name.taken.to_string(), "2026-01-02T03:04:05.678Z");
        assert_eq!(serde_json::json!(name), text);

        let text = "shop.1/20260102T030405.678Z.before-upgrade.age";
        let name: BackupName = text.parse().unwrap();
        assert_eq!((name.before, name.to_string()), (Some(RiskyStep::Upgrade), text.to_owned()));
        assert!(text.replace("upgrade", "lunch").parse::<BackupName>().is_err());
    }

    #[test]
    fn a_name_cannot_leave_its_repository_or_be_another_file() {
        let folders = ["..", "/a.b", "a.b/..", "plain", "a b.c"];
        let names = folders.map(|folder| format!("{folder}/20260101T000000.000Z.age"));
        let files = ["a.b/notes.age", "a.b/20260101T000000Z.age", "a.b/20260101T000000.000Z"];
        for name in names.iter().map(String::as_str).chain(files) {
            assert!(name.parse::<BackupName>().is_err(), "{name}");
        }
    }
}
