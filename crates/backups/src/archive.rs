//! A backup's file: `origin.json`, etcd's `snapshot.db` and a cluster's `cluster.json`, in a tar,
//! under zstd, under age.

use std::{
    io::{self, Read, Write},
    iter,
    path::Path,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use stockman_api::{ClusterUid, Digest, Version};
use stockman_pki::Files;
use tempfile::NamedTempFile;

use crate::{ClusterContents, Error, Key, Result};

/// Format 2 adds a third entry. A backup that has none is written as format 1.
const FORMAT: u64 = 2;
const ORIGIN: &str = "origin.json";
const SNAPSHOT: &str = "snapshot.db";
const CONTENTS: &str = "cluster.json";
/// These bound what a small file can expand to, in memory and on disk.
const LARGEST_ORIGIN: u64 = 1 << 20;
const LARGEST_SNAPSHOT: u64 = 16 << 30;
const LARGEST_DOCUMENT: u64 = 256 << 20;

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

pub struct Opened {
    pub origin: Origin,
    pub snapshot: NamedTempFile,
    /// `None` for the store's backup, and for a cluster's of format 1.
    pub contents: Option<ClusterContents>,
}

fn encrypt<W: Write>(key: &Key, sealed: W) -> Result<age::stream::StreamWriter<W>> {
    let recipient = key.newest.to_public();
    Ok(age::Encryptor::with_recipients(iter::once(&recipient as _))?.wrap_output(sealed)?)
}

fn decrypt(key: &Key, sealed: impl Read) -> Result<impl Read> {
    let identities = key.identities().map(|identity| identity as _);
    let decrypted = age::Decryptor::new(sealed).and_then(|sealed| sealed.decrypt(identities));
    decrypted.map_err(|error| match error {
        age::DecryptError::NoMatchingKeys => Error::WrongKey,
        age::DecryptError::Io(error) => classify(error),
        other => Error::Damaged(other.into()),
    })
}

/// Encrypts a document that is no backup.
pub fn write_sealed(key: &Key, document: &impl Serialize, sealed: impl Write) -> Result<()> {
    let mut encrypted = encrypt(key, sealed)?;
    encrypted.write_all(&serde_json::to_vec(document).map_err(io::Error::from)?)?;
    Ok(encrypted.finish()?.flush()?)
}

pub fn read_sealed<T: DeserializeOwned>(key: &Key, sealed: impl Read) -> Result<T> {
    let decrypted = io::BufReader::new(decrypt(key, sealed)?.take(LARGEST_DOCUMENT));
    serde_json::from_reader(decrypted).map_err(|error| classify(error.into()))
}

pub fn seal(
    key: &Key,
    origin: &Origin,
    snapshot: &Path,
    contents: Option<&ClusterContents>,
    sealed: impl Write,
) -> Result<()> {
    let mut archive = tar::Builder::new(zstd::Encoder::new(encrypt(key, sealed)?, 3)?);
    let format = if contents.is_some() { FORMAT } else { 1 };
    append(&mut archive, ORIGIN, &json!({ "format": format, "origin": origin }))?;
    archive.append_path_with_name(snapshot, SNAPSHOT)?;
    contents.map(|contents| append(&mut archive, CONTENTS, contents)).transpose()?;
    Ok(archive.into_inner()?.finish()?.finish()?.flush()?)
}

fn append(
    archive: &mut tar::Builder<impl Write>,
    name: &str,
    document: &impl Serialize,
) -> io::Result<()> {
    let text = serde_json::to_vec(document)?;
    if text.len() as u64 > LARGEST_DOCUMENT {
        return Err(io::Error::other(format!("{name} would be too large to be read back")));
    }
    let mut header = tar::Header::new_gnu();
    header.set_size(text.len() as u64);
    header.set_mode(0o600);
    archive.append_data(&mut header, name, &text[..])
}

/// Succeeds only once every byte has been read and found genuine.
pub(crate) fn open(
    key: &Key,
    sealed: impl Read,
    snapshot: &mut impl Write,
) -> Result<(Origin, Option<ClusterContents>)> {
    let (described, contents) = unpack(decrypt(key, sealed)?, snapshot).map_err(classify)?;
    let format = described["format"].as_u64().unwrap_or_default();
    if format > FORMAT {
        return Err(Error::NewerFormat { found: format, known: FORMAT });
    }
    Ok((Origin::deserialize(&described["origin"]).map_err(Error::NoOrigin)?, contents))
}

/// A failure of this host's disk says nothing about the backup, so it is not called damage.
fn classify(error: io::Error) -> Error {
    if error.raw_os_error().is_some() || error.kind() == io::ErrorKind::StorageFull {
        Error::Io(error)
    } else {
        Error::Damaged(error.into())
    }
}

fn unpack(
    decrypted: impl Read,
    snapshot: &mut impl Write,
) -> io::Result<(Value, Option<ClusterContents>)> {
    let mut archive = tar::Archive::new(zstd::Decoder::new(decrypted)?);
    let mut entries = archive.entries()?;
    let mut next = |name: &str, largest: u64| {
        let entry = entries.next().transpose()?;
        let entry = entry
            .filter(|entry| *entry.path_bytes() == *name.as_bytes() && entry.size() <= largest);
        entry.ok_or_else(|| io::Error::other(format!("it lacks {name}")))
    };
    let described: Value = serde_json::from_reader(next(ORIGIN, LARGEST_ORIGIN)?)?;
    if described["format"].as_u64() > Some(FORMAT) {
        return Ok((described, None));
    }
    io::copy(&mut next(SNAPSHOT, LARGEST_SNAPSHOT)?, snapshot)?;
    let mut contents = None;
    if described["format"] == FORMAT {
        contents = serde_json::from_reader(io::BufReader::new(next(CONTENTS, LARGEST_DOCUMENT)?))?;
    }
    // Reading to the end makes age authenticate the last chunk.
    io::copy(&mut archive.into_inner().take(LARGEST_ORIGIN), &mut io::sink())?;
    Ok((described, contents))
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
        seal(key, &origin, snapshot.path(), None, &mut sealed).unwrap();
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
        let origin = json!(open(&key, &whole[..], &mut opened).unwrap().0);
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
            ([(ORIGIN, r#"{"format": 3}"#), (SNAPSHOT, "")], "has format 3"),
            ([(ORIGIN, r#"{"format": 2}"#), (SNAPSHOT, "")], "lacks cluster.json"),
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
