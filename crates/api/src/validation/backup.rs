//! A BackupPolicy's destination and schedule.

use jiff::SignedDuration;

use super::{Problem, names, plain_url};
use crate::{BackupPolicy, Period};

/// A policy's times. One that is `None` is turned off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BackupSchedule {
    pub every: Option<SignedDuration>,
    pub keep_for: SignedDuration,
    pub verify_every: Option<SignedDuration>,
}

pub fn backup_policy(policy: &BackupPolicy) -> Result<BackupSchedule, Problem> {
    let spec = &policy.spec;
    match (&spec.directory, &spec.s3) {
        (None, None) if policy.is_homes() => {}
        _ if policy.is_homes() => {
            let fix = "this is the home's own policy; give yours another name";
            return Err(Problem::new("spec.home", fix));
        }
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
    let every = interval("spec.every", &spec.every)?;
    let keep_for = match &spec.keep_for {
        Some(period) => period.length("spec.keepFor")?,
        None => every.unwrap_or_default().saturating_mul(spec.keep.try_into().unwrap_or(i32::MAX)),
    };
    let verify_every = spec.verify_every.clone().unwrap_or("24h".into());
    Ok(BackupSchedule {
        every,
        keep_for,
        verify_every: interval("spec.verifyEvery", &verify_every)?,
    })
}

fn interval(field: &str, period: &Period) -> Result<Option<SignedDuration>, Problem> {
    let length = period.length(field)?;
    if !length.is_zero() && length < SignedDuration::from_secs(10) {
        return Err(Problem::new(field, "it is too short; write 10s or more, or \"0\""));
    }
    Ok(Some(length).filter(|length| !length.is_zero()))
}
