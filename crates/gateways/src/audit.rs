//! A line of JSON for each request, in a file for each day. No line holds a token or a body.

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
};

use axum::http::{StatusCode, request::Parts};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use stockman_disk as disk;

use crate::{
    access::{Account, Bucket, Caller},
    failure::clip,
};

/// For requests that no tenant's rate limit bounds, which could otherwise fill the disk.
const UNBOUNDED_PER_SECOND: u32 = 20;

pub struct Log {
    folder: PathBuf,
    /// With how many lines have been left out since the last that it allowed.
    flood: Mutex<(Bucket, u64)>,
}

impl Log {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, flood: Mutex::default() }
    }

    pub fn record(
        &self,
        remote: SocketAddr,
        caller: Option<&Caller>,
        request: &Parts,
        status: StatusCode,
    ) {
        let now = Timestamp::now();
        let query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        // Other parameters are left out, since Google's clients can put a token there.
        let switches = query.filter(|(_, value)| value.eq_ignore_ascii_case("true")).take(8);
        // The log has always written the operator as a tenant with no name.
        let tenant = caller.map(|caller| match caller.account() {
            Account::Operator => String::new(),
            Account::Tenant(name) => name,
        });
        let mut line = json!({
            "time": now,
            "from": remote.ip(),
            "tenant": tenant,
            "subject": caller.map(|caller| &caller.subject),
            "token": caller.and_then(|caller| caller.token.as_ref()),
            "method": clip(request.method.as_str(), 16),
            "path": clip(request.uri.path(), 1024),
            "switches": switches.map(|(name, _)| clip(&name, 32)).collect::<Vec<_>>(),
            "status": status.as_u16(),
        });
        if caller.is_none() || status == StatusCode::TOO_MANY_REQUESTS {
            let (bucket, omitted) = &mut *self.flood.lock();
            if !bucket.take(UNBOUNDED_PER_SECOND) {
                *omitted += 1;
                return;
            }
            line["omittedBefore"] = json!(std::mem::take(omitted));
        }
        if let Err(error) = self.append(now, &line) {
            tracing::error!("cannot write the audit log ({error}): {line}");
        }
    }

    fn append(&self, now: Timestamp, line: &Value) -> io::Result<()> {
        let path = self.folder.join(format!("{}.jsonl", now.strftime("%F")));
        disk::create_dir(&self.folder, disk::PRIVATE)?;
        let mut file = fs_err::OpenOptions::new().append(true).create(true).open(&path)?;
        disk::hand_over(&path)?;
        file.write_all(format!("{line}\n").as_bytes())
    }
}
