//! A backup's name: its folder, and when it was taken.

use std::{fmt, str::FromStr};

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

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
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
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
        parse().ok_or_else(|| Error::Name(text.to_owned()))
    }
}

impl TryFrom<String> for BackupName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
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
    }

    #[test]
    fn a_name_cannot_leave_its_repository_or_be_another_file() {
        let folders = ["..", "/a.b", "a.b/..", "plain", "a b.c"];
        let names = folders.map(|folder| format!("{folder}/20260101T000000.000Z.age"));
        let files = ["a.b/notes.age", "a.b/20260101T000000Z.age", "a.b/20260101T000000.000Z"];
        for name in names.iter().map(String::as_str).chain(files) {
            assert!(matches!(name.parse::<BackupName>(), Err(Error::Name(_))), "{name}");
        }
    }
}
