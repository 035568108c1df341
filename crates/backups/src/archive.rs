//! A backup's file: `origin.json` and etcd's `snapshot.db`, in a tar, under zstd, under age.

use std::{
    io::{self, Read, Write},
    iter,
    path::Path,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockman_api::{ClusterUid, Digest, Version};
use stockman_pki::Files;

use crate::{Error, Key, Result};

const FORMAT: u64 = 1;
const ORIGIN: &str = "origin.json";
const SNAPSHOT: &str = "snapshot.db";
/// These two bound what a small file can expand to, in memory and on disk.
const LARGEST_ORIGIN: u64 = 1 << 20;
const LARGEST_SNAPSHOT: u64 = 16 << 30;

/// Whose data a backup holds.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Cluster {
        name: String,
        uid: ClusterUid,
        version: Version,
        /// The checksum of the key that encrypts its Secrets. A backup without one has the first key.
        #[serde(default, rename = "encryptionKey", skip_serializing_if = "Option::is_none")]
        encryption_key: Option<Digest>,
    },
    /// The store's backup has the keys that decrypt its Secrets, and the settings of its home.
    Store { credentials: Files, home: Value },
}

pub(crate) fn encrypt<W: Write>(key: &Key, sealed: W) -> Result<age::stream::StreamWriter<W>> {
    let recipient = key.newest.to_public();
    Ok(age::Encryptor::with_recipients(iter::once(&recipient as _))?.wrap_output(sealed)?)
}

pub(crate) fn decrypt(key: &Key, sealed: impl Read) -> Result<impl Read> {
    let identities = key.identities().map(|identity| identity as _);
    let decrypted = age::Decryptor::new(sealed).and_then(|sealed| sealed.decrypt(identities));
    decrypted.map_err(|error| match error {
        age::DecryptError::NoMatchingKeys => Error::WrongKey,
        age::DecryptError::Io(error) => classify(error),
        other => Error::Damaged(other.into()),
    })
}

pub fn seal(key: &Key, origin: &Origin, snapshot: &Path, sealed: impl Write) -> Result<()> {
    let mut archive = tar::Builder::new(zstd::Encoder::new(encrypt(key, sealed)?, 3)?);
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
    let described = unpack(decrypt(key, sealed)?, snapshot).map_err(classify)?;
    let format = described["format"].as_u64().unwrap_or_default();
    if format > FORMAT {
        return Err(Error::NewerFormat { found: format, known: FORMAT });
    }
    Origin::deserialize(&described["origin"]).map_err(Error::NoOrigin)
}

/// A failure of this host's disk says nothing about the backup, so it is not called damage.
fn classify(error: io::Error) -> Error {
    if error.raw_os_error().is_some() || error.kind() == io::ErrorKind::StorageFull {
        Error::Io(error)
    } else {
        Error::Damaged(error.into())
    }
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
    // Reading to the end makes age authenticate the last chunk.
    io::copy(&mut archive.into_inner().take(LARGEST_ORIGIN), &mut io::sink())?;
    Ok(described)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealed(key: &Key, data: &[u8]) -> Vec<u8> {
        let snapshot = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&snapshot, data).unwrap();
        let version = "1.34.3".parse().unwrap();
        let origin =
            Origin::Cluster { name: "shop".into(), uid: "1".into(), version, encryption_key: None };
        let mut sealed = Vec::new();
        seal(key, &origin, snapshot.path(), &mut sealed).unwrap();
        sealed
    }

    fn refusal(key: &Key, sealed: &[u8]) -> String {
        let error = open(key, sealed, &mut Vec::new()).err().unwrap();
        assert!(!error.is_retryable(), "{error}");
        error.to_string()
    }

    #[test]
    fn a_backup_opens_whole_and_with_its_own_key_or_not_at_all() {
        let key = Key::generate();
        let data = b"rows".repeat(500_000);
        let whole = sealed(&key, &data);
        let mut opened = Vec::new();
        let origin = json!(open(&key, &whole[..], &mut opened).unwrap());
        assert_eq!(
            origin,
            json!({ "cluster": { "name": "shop", "uid": "1", "version": "1.34.3" } })
        );
        assert!(opened == data);

        assert!(refusal(&Key::generate(), &whole).contains("another store's key"));
        for at in [0, whole.len() - 100, whole.len() - 1] {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped, &whole[..at]] {
                assert!(refusal(&key, damaged).contains("is damaged"), "at {at}");
            }
        }
    }

    #[test]
    fn a_disk_that_fails_is_not_taken_for_a_damaged_backup() {
        let key = Key::generate();
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut read_only = std::fs::File::open(&file).unwrap();
        let error = open(&key, &sealed(&key, b"rows")[..], &mut read_only).err().unwrap();
        assert!(matches!(error, Error::Io(_)) && error.is_retryable(), "{error}");
    }

    #[test]
    fn a_genuine_archive_with_other_content_is_refused() {
        let key = Key::generate();
        for (entries, cause) in [
            ([(ORIGIN, r#"{"format": 2}"#), (SNAPSHOT, "")], "has format 2"),
            ([(ORIGIN, r#"{"format": 1}"#), (SNAPSHOT, "")], "does not say what it holds"),
            ([(ORIGIN, "{}"), ("other.db", "")], "lacks snapshot.db"),
            ([(ORIGIN, &" ".repeat(LARGEST_ORIGIN as usize + 1)), (SNAPSHOT, "")], "lacks origin"),
        ] {
            let mut archive = tar::Builder::new(Vec::new());
            for (name, content) in entries {
                let mut header = tar::Header::new_gnu();
                header.set_size(content.len() as u64);
                archive.append_data(&mut header, name, content.as_bytes()).unwrap();
            }
            let compressed = zstd::encode_all(&archive.into_inner().unwrap()[..], 1).unwrap();
            let said = refusal(&key, &age::encrypt(&key.newest.to_public(), &compressed).unwrap());
            assert!(said.contains(cause), "{said}");
        }
    }
}
