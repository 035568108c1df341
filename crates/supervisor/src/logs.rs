//! Components' log files. Processes append to them directly, so they need no supervisor for that.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use stockman_api::agent::LogChunk;

const ROTATE_AT: u64 = 16 << 20;
const MAX_CHUNK: u64 = 1 << 20;

pub fn path(folder: &Path, component: &str) -> PathBuf {
    folder.join(format!("{component}.log"))
}

pub fn open(path: &Path) -> io::Result<File> {
    stockman_disk::create_dir(path.parent().unwrap_or(path), stockman_disk::SHARED)?;
    let file = fs_err::OpenOptions::new().create(true).append(true).open(path)?;
    stockman_disk::hand_over(path)?;
    Ok(file.into())
}

/// Keeps one earlier generation. On a full disk that copy is lost, and the log is cut all the same.
pub fn rotate(path: &Path) {
    if path.metadata().is_ok_and(|log| log.len() > ROTATE_AT) {
        std::fs::copy(path, path.with_extension("log.1")).ok();
        File::create(path).ok();
    }
}

/// What follows `offset`, or else the last `lines` lines. At most 1 MiB either way.
pub fn read(path: &Path, offset: Option<u64>, lines: usize) -> io::Result<LogChunk> {
    let mut file = fs_err::File::open(path)?;
    let length = file.metadata()?.len();
    let start = match offset {
        Some(offset) if offset <= length => offset,
        Some(_) => 0,
        None => length.saturating_sub(MAX_CHUNK),
    };
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    file.take(MAX_CHUNK).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let all: Vec<&str> = text.split_inclusive('\n').collect();
    let skipped = if offset.is_some() { 0 } else { all.len().saturating_sub(lines) };
    Ok(LogChunk { text: all[skipped..].concat(), end: start + bytes.len() as u64 })
}

/// The last line, cut to a length that suits a condition.
pub fn last_words(path: &Path) -> String {
    let tail = read(path, None, 5).map(|chunk| chunk.text).unwrap_or_default();
    tail.trim_end().lines().last().unwrap_or("it logged nothing").chars().take(400).collect()
}
