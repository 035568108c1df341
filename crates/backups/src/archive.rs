//! A backup's file: `origin.json` and etcd's `snapshot.db`, in a tar, under zstd, under age.

use std::{
    io::{self, Read, Write},
    iter,
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockman_api::Version;
use stockman_pki::Files;

use crate::Key;

const FORMAT: u64 = 1;
const ORIGIN: &str = "origin.json";
const SNAPSHOT: &str = "snapshot.db";
const LARGEST_ORIGIN: u64 = 1 << 20;
const LARGEST_SNAPSHOT: u64 = 16 << 30;

/// Whose data a backup holds.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Cluster {
        name: String,
        uid: String,
        version: Version,
    },
    /// With the keys that decrypt its Secrets, and the settings of its home.
    Store {
        credentials: Files,
        home: Value,
    },
}

pub fn seal(key: &Key, origin: &Origin, snapshot: &Path, sealed: impl Write) -> Result<()> {
    let recipient = key.0.to_public();
    let encrypted =
        age::Encryptor::with_recipients(iter::once(&recipient as _))?.wrap_output(sealed)?;
    let mut archive = tar::Builder::new(zstd::Encoder::new(encrypted, 3)?);
    let origin = json!({ "format": FORMAT, "origin": origin }).to_string();
    let mut header = tar::Header::new_gnu();
    header.set_size(origin.len() as u64);
    header.set_mode(0o600);
    archive.append_data(&mut header, ORIGIN, origin.as_bytes())?;
    archive.append_path_with_name(snapshot, SNAPSHOT)?;
    Ok(archive.into_inner()?.finish()?.finish()?.flush()?)
}

/// Succeeds only once every byte has been read and found genuine.
pub fn open(key: &Key, sealed: impl Read, snapshot: &mut impl Write) -> Result<Origin> {
    let damaged =
        |cause: &dyn std::fmt::Display| anyhow!("it is damaged ({cause}); use an earlier backup");
    let decrypted =
        age::Decryptor::new(sealed).and_then(|sealed| sealed.decrypt(iter::once(&key.0 as _)));
    let decrypted = decrypted.map_err(|error| match error {
        age::DecryptError::NoMatchingKeys => anyhow!("it was made with another store's key"),
        other => damaged(&other),
    })?;
    let described = unpack(decrypted, snapshot).map_err(|error| match error.kind() {
        io::ErrorKind::StorageFull => error.into(),
        _ => damaged(&error),
    })?;
    let format = described["format"].as_u64().unwrap_or_default();
    ensure!(
        format <= FORMAT,
        "it has format {format}, and this stockman reads format {FORMAT}; use a newer stockman"
    );
    Origin::deserialize(&described["origin"]).ok().context("it does not say what it holds")
}

fn unpack(decrypted: impl Read, snapshot: &mut impl Write) -> io::Result<Value> {
    let mut archive = tar::Archive::new(zstd::Decoder::new(decrypted)?);
    let mut entries = archive.entries()?;
    let mut next = |name: &str, largest: u64| {
        let entry = entries.next().transpose()?;
        let entry = entry
            .filter(|entry| *entry.path_bytes() == *name.as_bytes() && entry.size() <= largest);
        entry.ok_or_else(|| io::Error::other(format!("it lacks {name}")))
    };
    let described = serde_json::from_reader(next(ORIGIN, LARGEST_ORIGIN)?)?;
    io::copy(&mut next(SNAPSHOT, LARGEST_SNAPSHOT)?, snapshot)?;
    io::copy(&mut archive.into_inner().take(LARGEST_ORIGIN), &mut io::sink())?;
    Ok(described)
}
