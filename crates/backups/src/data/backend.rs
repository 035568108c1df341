//! Lets `rustic_core`, whose threads block, keep one shard in a [`Repository`].

use bytes::Bytes;
use parking_lot::Mutex;
use rustic_core::{
    BytesList, ErrorKind, FileType, Id, ReadBackend, RusticError, RusticResult, WriteBackend,
};
use stockman_api::Digest;
use tokio::runtime::Handle;

use crate::{Error, Repository, Result};

pub struct Backend {
    repository: Repository,
    /// The shard's folder, without a closing slash.
    folder: String,
    runtime: Handle,
    /// `rustic_core` logs some failures and goes on, and hides the kind of the others.
    first_failure: Mutex<Option<Error>>,
    /// Chunks are read in the order of their packs, so one request serves many.
    last_pack: Mutex<Option<(Id, Bytes)>>,
}

impl Backend {
    pub fn new(repository: Repository, folder: String) -> Self {
        let (first_failure, last_pack) = Default::default();
        Self { repository, folder, runtime: Handle::current(), first_failure, last_pack }
    }

    pub fn note_failure(&self, error: Error) {
        self.first_failure.lock().get_or_insert(error);
    }

    /// If neither the repository nor a disk has failed, an error is about the shard's content.
    pub fn conclude<T>(&self, result: RusticResult<T>) -> Result<T> {
        let damaged = |cause: String| Error::Damaged(format!("{}: {cause}", self.folder).into());
        match self.first_failure.lock().take() {
            Some(error) if error.is_absence() => Err(damaged("a file is missing".to_owned())),
            Some(error) => Err(error),
            None => result.map_err(|error| {
                tracing::warn!("{}: {}", self.folder, error.display_log());
                damaged("a file is not as it was written".to_owned())
            }),
        }
    }

    fn call<T>(&self, request: impl Future<Output = Result<T>>) -> RusticResult<T> {
        self.runtime.block_on(request).map_err(|error| {
            self.note_failure(error);
            RusticError::new(ErrorKind::Backend, "the repository has failed")
        })
    }

    fn path(&self, kind: FileType, id: &Id) -> String {
        let (folder, name) = (&self.folder, id.to_hex().to_string());
        match kind {
            FileType::Config => format!("{folder}/config"),
            _ => format!("{folder}/{}/{name}", kind.dirname()),
        }
    }
}

pub fn mismatch() -> Box<RusticError> {
    RusticError::new(ErrorKind::Verification, "the data is not what was stored")
}

impl ReadBackend for Backend {
    fn location(&self) -> String {
        self.folder.clone()
    }

    fn list_with_size(&self, kind: FileType) -> RusticResult<Vec<(Id, u32)>> {
        let start = format!("{}/{}", self.folder, kind.dirname());
        let files = self.call(self.repository.files(&start))?;
        let identify = |(name, bytes): (String, u64)| {
            let id = match kind {
                FileType::Config => Id::default(),
                _ => name.rsplit('/').next()?.parse().ok()?,
            };
            (name == self.path(kind, &id)).then_some((id, bytes.try_into().ok()?))
        };
        Ok(files.into_iter().filter_map(identify).collect())
    }

    fn read_full(&self, kind: FileType, id: &Id) -> RusticResult<Bytes> {
        let content = self.call(self.repository.read(&self.path(kind, id)))?;
        // Every file but the configuration is named by its checksum.
        if kind != FileType::Config && Digest::of(&content).to_string() != *id.to_hex() {
            return Err(mismatch());
        }
        Ok(content.into())
    }

    fn read_partial(
        &self,
        kind: FileType,
        id: &Id,
        _cacheable: bool,
        offset: u32,
        length: u32,
    ) -> RusticResult<Bytes> {
        let mut last = self.last_pack.lock();
        let pack = match &*last {
            Some((held, pack)) if held == id => pack,
            _ => &last.insert((*id, self.read_full(kind, id)?)).1,
        };
        let range = offset as usize..offset as usize + length as usize;
        pack.get(range).map(|part| pack.slice_ref(part)).ok_or_else(mismatch)
    }

    fn warmup_path(&self, kind: FileType, id: &Id) -> String {
        self.path(kind, id)
    }
}

impl WriteBackend for Backend {
    fn write_bytes(&self, kind: FileType, id: &Id, _: bool, parts: BytesList) -> RusticResult<()> {
        self.call(self.repository.write(&self.path(kind, id), parts.slice().concat().into()))
    }

    fn remove(&self, kind: FileType, id: &Id, _cacheable: bool) -> RusticResult<()> {
        self.call(self.repository.remove_file(&self.path(kind, id)))
    }
}
