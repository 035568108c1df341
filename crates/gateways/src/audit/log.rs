//! A line of JSON for each request, in a file for each day. No line holds a token or a body.

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
    time::Duration,
};

use axum::http::{StatusCode, request::Parts};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use stockman_disk as disk;

use super::{change::Change, retention};
use crate::{
    access::{Account, Bucket, Caller},
    failure::clip,
};

/// For requests that no tenant's rate limit bounds.
const UNBOUNDED_PER_SECOND: u32 = 20;
/// A day's file is closed at this size, since only closed files are thinned out.
const LARGEST_FILE_BYTES: u64 = 16 << 20;
const PRUNE_EVERY: Duration = Duration::from_mins(1);

pub struct Log {
    folder: PathBuf,
    /// With how many lines have been left out since the last that it allowed.
    flood: Mutex<(Bucket, u64)>,
    appending: Mutex<()>,
}

/// What a line says of a request before it is answered.
pub struct Request(Value);

impl Request {
    pub fn new(api: &str, remote: SocketAddr, request: &Parts) -> Self {
        let query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        // Other parameters are left out, since Google's clients can put a token there.
        let switches = query.filter(|(_, value)| value.eq_ignore_ascii_case("true")).take(8);
        Self(json!({
            "from": remote.ip(),
            "api": api,
            "tenant": null,
            "subject": null,
            "token": null,
            "method": clip(request.method.as_str(), 16),
            "path": clip(request.uri.path(), 1024),
            "switches": switches.map(|(name, _)| clip(&name, 32)).collect::<Vec<_>>(),
        }))
    }

    pub fn by(self, caller: Option<&Caller>) -> Self {
        let Some(caller) = caller else { return self };
        let request = self.by_operator(&caller.subject).with("token", json!(caller.token));
        match caller.account() {
            Account::Operator => request,
            Account::Tenant(name) => request.with("tenant", json!(name)),
        }
    }

    /// The log has always written the operator as a tenant with no name.
    pub fn by_operator(self, subject: &str) -> Self {
        self.with("tenant", json!("")).with("subject", json!(clip(subject, 256)))
    }

    pub fn with(mut self, name: &str, value: Value) -> Self {
        self.0[name] = value;
        self
    }
}

impl Log {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, flood: Mutex::default(), appending: Mutex::default() }
    }

    pub fn record(&self, Request(mut line): Request, status: StatusCode, changes: Vec<Change>) {
        line["status"] = json!(status.as_u16());
        if !changes.is_empty() {
            line["changes"] = json!(changes);
        } else if line["subject"].is_null() || status == StatusCode::TOO_MANY_REQUESTS {
            let (bucket, omitted) = &mut *self.flood.lock();
            if !bucket.take(UNBOUNDED_PER_SECOND) {
                *omitted += 1;
                return;
            }
            line["omittedBefore"] = json!(std::mem::take(omitted));
        }
        if let Err(error) = self.append(&mut line) {
            tracing::error!("cannot write the audit log ({error}): {line}");
        }
    }

    fn append(&self, line: &mut Value) -> io::Result<()> {
        let _appending = self.appending.lock();
        let now = Timestamp::now();
        line["time"] = json!(now);
        let path = retention::open_file(&self.folder, now);
        disk::create_dir(&self.folder, disk::PRIVATE)?;
        if path.metadata().is_ok_and(|file| file.len() >= LARGEST_FILE_BYTES) {
            // Named by the time, so that the files sort in the order of their lines.
            let closed = format!("{}.jsonl", now.strftime("%F.%H%M%S%6f"));
            fs_err::rename(&path, self.folder.join(closed))?;
        }
        let mut file = fs_err::OpenOptions::new().append(true).create(true).open(&path)?;
        disk::hand_over(&path)?;
        file.write_all(format!("{line}\n").as_bytes())
    }

    pub(crate) async fn keep_within_bounds(&self) {
        loop {
            let folder = self.folder.clone();
            let now = {
                // From here on, no line goes into the file of an earlier day.
                let _appending = self.appending.lock();
                Timestamp::now()
            };
            let prune = move || retention::prune(&folder, now, retention::LARGEST_LOG_BYTES);
            if let Ok(Err(error)) = tokio::task::spawn_blocking(prune).await {
                tracing::warn!("cannot prune the audit log: {error}");
            }
            tokio::time::sleep(PRUNE_EVERY).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_file_is_closed_under_a_name_that_sorts_before_the_open_one() {
        let folder = tempfile::tempdir().unwrap();
        let open = retention::open_file(folder.path(), Timestamp::now());
        std::fs::File::create(&open).unwrap().set_len(LARGEST_FILE_BYTES).unwrap();
        Log::new(folder.path().to_owned()).append(&mut json!({})).unwrap();
        let mut files: Vec<_> =
            folder.path().read_dir().unwrap().map(|file| file.unwrap().path()).collect();
        files.sort();
        let sizes: Vec<_> = files.iter().map(|file| file.metadata().unwrap().len()).collect();
        assert!(matches!(sizes[..], [LARGEST_FILE_BYTES, 1..100]), "{files:?}");
    }
}
