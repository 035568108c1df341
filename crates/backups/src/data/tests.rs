//! Files in a repository that is a directory.

use std::{
    fs,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use stockman_api::{BackupName, BackupPolicy};

use super::{files::SHARD_BYTES, *};
use crate::{Error, Key, Layout, Repository, Result, StoredFile};

const FOLDER: &str = "shop.1";
const SIZE: usize = 2 << 20;

struct Bench {
    dir: tempfile::TempDir,
    data: ClusterData,
    volume: PathBuf,
}

fn name(day: u8) -> BackupName {
    format!("{FOLDER}/2026010{day}T000000.000Z.age").parse().unwrap()
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

impl Bench {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let home = dir.path().join("backups");
        let repository = Repository::of(&BackupPolicy::of_home("p"), None, Some(&home)).unwrap();
        let volume = dir.path().join("volume");
        fs::write(&volume, noise(0, SIZE)).unwrap();
        let data = ClusterData { repository, folder: FOLDER.into(), key: Key::generate() };
        Self { dir, data, volume }
    }

    fn change(&self, offset: u64, bytes: &[u8]) {
        let file = fs::File::options().write(true).open(&self.volume).unwrap();
        file.write_all_at(bytes, offset).unwrap();
    }

    async fn store(&self, day: u8, layout: Layout) -> Result<StoredFile> {
        self.data.store(&name(day), "pvc-1", layout, &self.volume).await
    }

    async fn back_up(&self, day: u8) -> StoredFile {
        let stored = self.store(day, Layout::Blocks).await.unwrap();
        self.data.repository.write(&name(day).to_string(), "sealed".into()).await.unwrap();
        stored
    }

    async fn restored(&self, stored: &StoredFile) -> Result<fs::File> {
        let copy = tempfile::NamedTempFile::new_in(&self.dir).unwrap();
        self.data.read(stored, Some(copy.path())).await?;
        Ok(copy.reopen().unwrap())
    }

    async fn content(&self, stored: &StoredFile) -> Vec<u8> {
        let mut content = vec![0; stored.bytes as usize];
        self.restored(stored).await.unwrap().read_exact_at(&mut content, 0).unwrap();
        content
    }

    async fn files(&self) -> Vec<(String, u64)> {
        self.data.repository.files("").await.unwrap()
    }

    async fn bytes(&self) -> usize {
        self.files().await.iter().map(|(_, bytes)| *bytes as usize).sum()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_later_backup_stores_only_what_changed_and_outlives_the_earlier() {
    let bench = Bench::new();
    let first = bench.back_up(1).await;
    let before = bench.bytes().await;
    bench.change(1 << 20, b"a new row");
    let second = bench.back_up(2).await;
    assert!(bench.bytes().await - before < SIZE / 50);
    assert!(bench.content(&first).await == noise(0, SIZE));

    bench.change(0, &noise(1, SIZE));
    let third = bench.back_up(3).await;
    bench.data.repository.remove(&name(1)).await.unwrap();
    bench.data.remove_unused().await.unwrap();
    assert_eq!(&bench.content(&second).await[1 << 20..][..9], b"a new row");
    bench.data.repository.remove(&name(2)).await.unwrap();
    bench.data.remove_unused().await.unwrap();
    assert!(bench.bytes().await < SIZE * 11 / 10);
    assert!(bench.content(&third).await == noise(1, SIZE));

    bench.data.repository.remove(&name(3)).await.unwrap();
    bench.data.remove_unused().await.unwrap();
    assert_eq!(bench.files().await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_holes_of_a_disk_are_skipped_and_its_data_keeps_its_offset() {
    let bench = Bench::new();
    fs::write(&bench.volume, "").unwrap();
    bench.change(40 * SHARD_BYTES + 5, b"far");
    let copy = bench.restored(&bench.back_up(1).await).await.unwrap();
    let mut end = [1; 8];
    copy.read_exact_at(&mut end, 40 * SHARD_BYTES).unwrap();
    assert_eq!((&end, copy.metadata().unwrap().len()), (b"\0\0\0\0\0far", 40 * SHARD_BYTES + 8));
    assert_eq!(bench.files().await.iter().filter(|(file, _)| file.ends_with("config")).count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_archive_reads_back_whole() {
    let bench = Bench::new();
    let stored = bench.store(1, Layout::Stream).await.unwrap();
    assert!(bench.content(&stored).await == noise(0, SIZE));
}

#[tokio::test(flavor = "multi_thread")]
async fn any_file_that_is_damaged_or_missing_is_found_and_the_next_backup_does_without_it() {
    for (kind, removes) in [("/config", false), ("/index/", true), ("/snapshots/", false)]
        .into_iter()
        .chain([("-0/data/", false), ("-0/data/", true)])
    {
        let bench = Bench::new();
        let first = bench.back_up(1).await;
        let files = bench.files().await.into_iter().filter(|(file, _)| file.contains(kind));
        let path = bench.dir.path().join("backups").join(files.max_by_key(|f| f.1).unwrap().0);
        let mut content = fs::read(&path).unwrap();
        content[40] ^= 1;
        if removes { fs::remove_file(path) } else { fs::write(path, content) }.unwrap();

        let verdict = bench.data.read(&first, None).await;
        assert!(matches!(verdict, Err(Error::Damaged(_))), "{kind}: {verdict:?}");
        assert!(bench.content(&bench.back_up(2).await).await == noise(0, SIZE), "{kind}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_that_runs_out_of_room_fails_and_what_it_left_is_freed() {
    let mut bench = Bench::new();
    let first = bench.back_up(1).await;
    let before = bench.bytes().await;
    bench.change(0, &noise(1, 3 * SIZE));
    let unlimited = bench.data.repository.clone();
    let written = AtomicU64::new(0);
    bench.data.repository = unlimited.limited_by(Arc::new(move |bytes| {
        let fits = written.fetch_add(bytes, Ordering::SeqCst) + bytes < 3 << 20;
        fits.then_some(()).ok_or("it is full".to_owned())
    }));
    let refusal = bench.store(2, Layout::Blocks).await.unwrap_err();
    assert!(refusal.is_lack_of_room(), "{refusal}");
    assert!(bench.bytes().await > before + (1 << 20));

    bench.data.repository = unlimited;
    bench.data.remove_unused().await.unwrap();
    assert!(bench.bytes().await < before * 11 / 10);
    assert!(bench.content(&first).await == noise(0, SIZE));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_key_opens_earlier_data_and_the_old_one_no_later() {
    let mut bench = Bench::new();
    let (old, first) = (bench.data.key.clone(), bench.back_up(1).await);
    bench.data.key = old.successor();
    let second = bench.back_up(2).await;
    bench.data.read(&first, None).await.unwrap();
    bench.data.key = old;
    assert!(matches!(bench.data.read(&second, None).await, Err(Error::WrongKey)));
}
