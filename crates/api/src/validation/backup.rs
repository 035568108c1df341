//! A BackupPolicy's destination and schedule.

use jiff::SignedDuration;

use super::{Problem, names, plain_url};
use crate::BackupPolicy;

/// The time between backups, if they are scheduled.
pub fn backup_policy(policy: &BackupPolicy) -> Result<Option<SignedDuration>, Problem> {
    let spec = &policy.spec;
    match (&spec.directory, &spec.s3) {
        (Some(directory), None) if directory.starts_with('/') => {}
        (Some(_), None) => {
            return Err(Problem::new("spec.directory", "it is relative; write an absolute path"));
        }
        (None, Some(s3)) => {
            if plain_url(&s3.endpoint).is_none_or(|url| !["http", "https"].contains(&url.scheme()))
            {
                let fix = "write a URL like https://s3.example.com, with no user or query";
                return Err(Problem::new("spec.s3.endpoint", fix));
            }
            names::subdomain("spec.s3.bucket", &s3.bucket)?;
            names::subdomain("spec.s3.secret", &s3.secret)?;
            let mut parts = s3.prefix.iter().flat_map(|prefix| prefix.split('/'));
            if parts.any(|part| [".", ".."].contains(&part)) {
                return Err(Problem::new("spec.s3.prefix", "it holds . or ..; name the folders"));
            }
        }
        _ => return Err(Problem::new("spec", "set one of directory and s3")),
    }
    names::distinct("spec.namespaces", spec.namespaces.iter())?;
    let every = spec.every.length("spec.every")?;
    if !every.is_zero() && every < SignedDuration::from_secs(10) {
        return Err(Problem::new("spec.every", "it is too short; write 10s or more, or \"0\""));
    }
    Ok(Some(every).filter(|every| !every.is_zero()))
}
