//! Sealing, opening and keeping backups.
#![allow(clippy::unwrap_used)]

use serde_json::json;
use stockman_api::BackupPolicy;
use stockman_backups::{BackupName, Key, Origin, Repository, open, seal};

fn sealed(key: &Key, data: &[u8]) -> Vec<u8> {
    let (snapshot, mut sealed) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    std::fs::write(&snapshot, data).unwrap();
    let version = "1.34.3".parse().unwrap();
    let origin = Origin::Cluster { name: "shop".into(), uid: "1".into(), version };
    seal(key, &origin, snapshot.path(), &mut sealed).unwrap();
    sealed
}

fn opened(key: &Key, sealed: &[u8]) -> Result<Vec<u8>, String> {
    let mut data = Vec::new();
    open(key, sealed, &mut data).map(|_| data).map_err(|error| error.to_string())
}

#[test]
fn a_backup_opens_whole_and_with_its_own_key_or_not_at_all() {
    let (key, data) = (Key::generate(), b"rows".repeat(5000));
    let whole = sealed(&key, &data);
    assert_eq!(opened(&key, &whole).unwrap(), data);
    assert!(opened(&Key::generate(), &whole).unwrap_err().contains("another store's key"));
    for at in [0, whole.len() - 100, whole.len() - 1] {
        let mut flipped = whole.clone();
        flipped[at] ^= 1;
        for damaged in [&flipped, &whole[..at]] {
            assert!(opened(&key, damaged).unwrap_err().contains("damaged"), "at {at}");
        }
    }
}

#[test]
fn a_key_is_read_however_its_file_was_saved() {
    let key = Key::generate().text();
    let text = &key.0;
    for saved in [format!("\u{feff}{text}\r\n"), format!("# kept in the safe\n\n  {text}")] {
        assert_eq!(Key::parse(&saved).unwrap().text(), key);
    }
    let refusal = Key::parse(&text[..text.len() - 1]).err().unwrap().to_string();
    assert!(refusal.contains("holds no key") && !refusal.contains(&text[20..40]));
}

#[test]
fn a_name_cannot_leave_its_shelf() {
    for name in ["../20260101T000000.000Z.age", "/a.b/20260101T000000.000Z.age", "a.b/../x.age"] {
        assert!(name.parse::<BackupName>().is_err(), "{name}");
    }
}

#[tokio::test]
async fn retention_removes_only_the_oldest_backups_of_one_folder() {
    let dir = tempfile::tempdir().unwrap();
    let spec = serde_json::from_value(json!({ "directory": dir.path() })).unwrap();
    let repository = Repository::of(&BackupPolicy::new("own", spec), None).unwrap();
    let name =
        |folder: &str, day: u8| format!("{folder}/2026010{day}T000000.000Z.age").parse().unwrap();
    let notes = dir.path().join("shop.1/notes.age");
    stockman_disk::write(&notes, "mine").unwrap();
    repository.add(&name("shop.12", 1), &notes, 2).await.unwrap();
    // The last is taken after the clock was set back, and is still the one to keep.
    for day in [3, 4, 5, 2] {
        repository.add(&name("shop.1", day), &notes, 2).await.unwrap();
    }
    assert_eq!(
        repository.list("").await.unwrap(),
        [name("shop.12", 1), name("shop.1", 2), name("shop.1", 5)]
    );
    assert!(notes.exists());
}
