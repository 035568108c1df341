//! One restic repository, in which each backup has a snapshot of one stretch of one file.

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustic_core::{
    BackupOptions, Credentials, KeyOptions, LimitOption, OpenStatus, ParentOptions, PruneOptions,
    ReadSource, ReadSourceEntry, RepositoryBackends, RepositoryOptions, RusticResult,
    repofile::{BlobType, Chunker, ConfigFile, Metadata, Node, NodeType, SnapshotFile},
};

use super::backend::{Backend, mismatch};
use crate::{Error, Layout, Repository, Result};

/// A database changes pages of 4 to 16 KiB all over its disk, and each change stores a whole chunk.
const BLOCK_BYTES: usize = 16 << 10;
/// A few packs are in memory at a time.
const PACK_BYTES: u32 = 2 << 20;
/// The name of the one file in a snapshot.
const FILE: &str = "data";

/// Its calls block.
pub struct Shard {
    backend: Arc<Backend>,
    key: Credentials,
}

impl Shard {
    pub fn new(repository: Repository, folder: String, key: Credentials) -> Self {
        Self { backend: Arc::new(Backend::new(repository, folder)), key }
    }

    fn closed(&self) -> RusticResult<rustic_core::Repository<()>> {
        let backends = RepositoryBackends::new(self.backend.clone(), None);
        rustic_core::Repository::new(&RepositoryOptions::default().no_cache(true), &backends)
    }

    fn open_or_create(&self, layout: Layout) -> RusticResult<rustic_core::Repository<OpenStatus>> {
        let closed = self.closed()?;
        if closed.config_id()?.is_some() {
            return closed.open(&self.key);
        }
        // Rabin's chunker needs an irreducible polynomial. This one is that of restic's own tests.
        let mut config =
            ConfigFile::new(2, rustic_core::Id::random().into(), 0x003D_A335_8B4D_C173);
        if layout == Layout::Blocks {
            (config.chunker, config.chunk_size) = (Some(Chunker::FixedSize), Some(BLOCK_BYTES));
        }
        (config.datapack_size, config.datapack_growfactor) = (Some(PACK_BYTES), Some(0));
        (config.treepack_size, config.treepack_growfactor) = (Some(PACK_BYTES), Some(0));
        // Backups are verified as a whole, from where they are stored.
        config.extra_verify = Some(false);
        closed.init_with_config(&self.key, &KeyOptions::default(), config)
    }

    /// Returns the id of the new snapshot, which carries `label`.
    pub fn store(
        &self,
        label: &str,
        layout: Layout,
        file: Arc<File>,
        range: Range<u64>,
    ) -> Result<String> {
        let store = || {
            let restic = self.open_or_create(layout)?.to_indexed_ids()?;
            // The file's times say nothing of its content, so all of it is read each time.
            let options =
                BackupOptions::default().parent_opts(ParentOptions::default().force(true));
            let source = Stretch { file, range, backend: self.backend.clone() };
            let snapshot = SnapshotFile { label: label.to_owned(), ..SnapshotFile::default() };
            let stored = restic.archive(&options, &source, snapshot, &[PathBuf::from(FILE)])?;
            // `rustic_core` leaves out a file that it cannot store, and reports success.
            let is_whole = stored.summary.is_some_and(|summary| summary.total_files_processed == 1);
            is_whole.then(|| stored.id.to_hex().to_string()).ok_or_else(mismatch)
        };
        self.backend.conclude(store())
    }

    /// Hands each chunk to `write` with its offset, in no particular order. A chunk of zeros is
    /// checked and left out.
    pub fn read(
        &self,
        snapshot: &str,
        length: u64,
        mut write: impl FnMut(&[u8], u64) -> io::Result<()>,
    ) -> Result<()> {
        let mut read = || {
            let restic = self.closed()?.open(&self.key)?.to_indexed()?;
            let snapshot = restic.get_snapshots(&[snapshot])?.pop().ok_or_else(mismatch)?;
            let node = restic.node_from_path(snapshot.tree, Path::new(FILE))?;
            let (mut chunks, mut offset) = (Vec::new(), 0);
            for id in node.content.into_iter().flatten() {
                let entry = restic.get_index_entry(&id)?;
                chunks.push((entry.pack, id, offset));
                offset += u64::from(entry.data_length());
            }
            if offset != length {
                return Err(mismatch());
            }
            chunks.sort_unstable();
            for copies in chunks.chunk_by(|one, next| one.1 == next.1) {
                let data = restic.cat_blob(BlobType::Data, &copies[0].1.to_hex())?;
                if data.iter().any(|byte| *byte != 0)
                    && let Err(error) = copies.iter().try_for_each(|(.., at)| write(&data, *at))
                {
                    self.backend.note_failure(error.into());
                    break;
                }
            }
            Ok(())
        };
        self.backend.conclude(read())
    }

    /// Removes the snapshots with those labels, and the chunks that no other snapshot has.
    pub fn forget(&self, labels: &[String]) -> Result<()> {
        let forget = || {
            let restic = self.closed()?.open(&self.key)?;
            let mut unwanted = restic.get_all_snapshots()?;
            unwanted.retain(|snapshot| labels.contains(&snapshot.label));
            restic
                .delete_snapshots(&Vec::from_iter(unwanted.iter().map(|snapshot| snapshot.id)))?;
            // Nothing else uses the shard meanwhile, so what is unused can go at once.
            let options = PruneOptions::default()
                .instant_delete(true)
                .fast_repack(true)
                .max_unused(LimitOption::Percentage(10))
                .max_repack(LimitOption::Unlimited);
            restic.prune(&options, restic.prune_plan(&options)?)
        };
        self.backend.conclude(forget())
    }
}

/// A part of a file, as the only file of a snapshot.
#[derive(Clone)]
struct Stretch {
    file: Arc<File>,
    range: Range<u64>,
    backend: Arc<Backend>,
}

impl Read for Stretch {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (self.range.end - self.range.start).min(buffer.len() as u64);
        if let Err(error) =
            self.file.read_exact_at(&mut buffer[..length as usize], self.range.start)
        {
            let kind = error.kind();
            self.backend.note_failure(Error::Io(error));
            return Err(kind.into());
        }
        self.range.start += length;
        Ok(length as usize)
    }
}

impl ReadSource for Stretch {
    type Open = Self;
    type Iter = std::iter::Once<RusticResult<ReadSourceEntry<Self>>>;

    fn size(&self) -> RusticResult<Option<u64>> {
        Ok(None)
    }

    fn entries(&self) -> Self::Iter {
        let metadata = Metadata { size: self.range.end - self.range.start, ..Metadata::default() };
        let node = Node::new_node(FILE.as_ref(), NodeType::File, metadata);
        std::iter::once(Ok(ReadSourceEntry { path: FILE.into(), node, open: Some(self.clone()) }))
    }
}
