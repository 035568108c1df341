//! Components' log files. Processes append to them directly, so they need no supervisor for that.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use stockman_api::agent::LogChunk;

const ROTATE_AT: u64 = 16 << 20;
pub const MAX_CHUNK: u64 = 1 << 20;
const LONGEST_QUOTE: usize = 400;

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
        // The log has been rotated since the caller last read it.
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
pub fn last_line(path: &Path) -> String {
    let tail = read(path, None, 5).map(|chunk| chunk.text).unwrap_or_default();
    tail.trim_end()
        .lines()
        .last()
        .unwrap_or("it logged nothing")
        .chars()
        .take(LONGEST_QUOTE)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn log_with(content: &str) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let log = path(&folder.path().join("logs"), "etcd");
        open(&log).unwrap().write_all(content.as_bytes()).unwrap();
        (folder, log)
    }

    #[test]
    fn a_reader_gets_the_last_lines_and_then_what_follows_them() {
        let (_folder, log) = log_with("one\ntwo\nthree\n");
        let tail = read(&log, None, 2).unwrap();
        assert_eq!((tail.text.as_str(), tail.end), ("two\nthree\n", 14));
        assert_eq!(read(&log, Some(14), 1).unwrap().text, "");
        open(&log).unwrap().write_all(b"four\nfive\n").unwrap();
        let more = read(&log, Some(14), 1).unwrap();
        assert_eq!((more.text.as_str(), more.end), ("four\nfive\n", 24));
        assert!(read(&log, Some(25), 1).unwrap().text.starts_with("one\n"));
    }

    #[test]
    fn a_chunk_and_a_quoted_line_are_bounded() {
        let (_folder, log) = log_with(&"x".repeat((1 << 20) + 5));
        assert_eq!(read(&log, Some(0), 0).unwrap().end, 1 << 20);
        assert_eq!(read(&log, None, 1).unwrap().text.len(), 1 << 20);
        assert_eq!(last_line(&log).len(), 400);
        assert_eq!(last_line(&log.with_file_name("absent.log")), "it logged nothing");
        let (_folder, log) = log_with("one\ntwo\n\n");
        assert_eq!(last_line(&log), "two");
    }

    #[test]
    fn a_long_log_is_cut_under_its_writer_and_one_generation_is_kept() {
        let (_folder, log) = log_with("");
        let mut writer = open(&log).unwrap();
        writer.set_len(16 << 20).unwrap();
        rotate(&log);
        assert!(!log.with_extension("log.1").exists());
        writer.write_all(b"\n").unwrap();
        rotate(&log);
        writer.write_all(b"after\n").unwrap();
        assert_eq!(fs_err::read_to_string(&log).unwrap(), "after\n");
        assert_eq!(log.with_extension("log.1").metadata().unwrap().len(), (16 << 20) + 1);
    }
}
