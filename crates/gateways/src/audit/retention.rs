//! Bounds the audit log in age and size.
//!
//! Dropping the oldest files would let a tenant erase everyone's record by sending requests. So
//! space is taken back from whoever has the most lines, and changes are counted apart from reads.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
};

use jiff::{SignedDuration, Timestamp, civil::Date, tz::TimeZone};
use serde::Deserialize;
use stockman_disk as disk;

pub const LARGEST_LOG_BYTES: u64 = 512 << 20;
const LONGEST_AGE: SignedDuration = SignedDuration::from_hours(365 * 24);

/// Returns the file that lines are added to.
pub fn open_file(folder: &Path, now: Timestamp) -> PathBuf {
    folder.join(format!("{}.jsonl", now.strftime("%F")))
}

pub fn prune(folder: &Path, now: Timestamp, largest_bytes: u64) -> io::Result<()> {
    let day_of = |time: Timestamp| time.to_zoned(TimeZone::UTC).date();
    let (mut closed, mut total) = (Vec::new(), 0);
    for entry in disk::optional(fs_err::read_dir(folder))?.into_iter().flatten() {
        let path = entry?.path();
        let Some(day) = day_in_name(&path) else { continue };
        if day < day_of(now - LONGEST_AGE) {
            disk::remove(&path)?;
        } else if day <= day_of(now) && path != open_file(folder, now) {
            total += fs_err::metadata(&path)?.len();
            closed.push(path);
        }
    }
    if total <= largest_bytes {
        return Ok(());
    }
    closed.sort();
    let mut sizes = Sizes::new();
    for path in &closed {
        for line in lines(path)? {
            let line = line?;
            *sizes.entry(Source::of(&line)).or_default() += line.len() as u64 + 1;
        }
    }
    // A quarter is freed at a time, since this reads the whole log.
    let mut surplus = surplus(sizes, largest_bytes / 4 * 3);
    closed.iter().try_for_each(|path| thin_out(folder, path, &mut surplus))
}

/// Returns `None` for any other file, such as an operator's compressed copy.
fn day_in_name(path: &Path) -> Option<Date> {
    path.file_name()?.to_str()?.strip_suffix(".jsonl")?.split('.').next()?.parse().ok()
}

fn lines(path: &Path) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
    Ok(BufReader::new(fs_err::File::open(path)?).split(b'\n'))
}

/// Lines that compete with each other for space.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    tenant: Option<String>,
    is_change: bool,
}

impl Source {
    fn of(line: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Line {
            tenant: Option<String>,
            changes: Option<serde::de::IgnoredAny>,
        }
        let source = |line: Line| Self { tenant: line.tenant, is_change: line.changes.is_some() };
        serde_json::from_slice(line).map(source).unwrap_or_default()
    }
}

type Sizes = BTreeMap<Source, u64>;

/// Returns the bytes that each source gives up, so that the largest are left with equal shares.
fn surplus(sizes: Sizes, mut room: u64) -> Sizes {
    let mut smallest_first: Vec<_> = sizes.into_iter().collect();
    smallest_first.sort_by_key(|(_, size)| *size);
    let sources_left = (1..=smallest_first.len() as u64).rev();
    let mut surplus = Sizes::new();
    for ((source, size), left) in smallest_first.into_iter().zip(sources_left) {
        let kept = size.min(room / left);
        room -= kept;
        surplus.insert(source, size - kept);
    }
    surplus
}

/// Drops the file's lines of each source that still has a surplus.
fn thin_out(folder: &Path, path: &Path, surplus: &mut Sizes) -> io::Result<()> {
    if surplus.values().all(|bytes| *bytes == 0) {
        return Ok(());
    }
    let mut draft = BufWriter::new(disk::draft(folder)?);
    let mut is_empty = true;
    for line in lines(path)? {
        let mut line = line?;
        line.push(b'\n');
        match surplus.get_mut(&Source::of(&line)).filter(|bytes| **bytes > 0) {
            Some(bytes) => *bytes = bytes.saturating_sub(line.len() as u64),
            None => {
                is_empty = false;
                draft.write_all(&line)?;
            }
        }
    }
    if is_empty {
        return disk::remove(path);
    }
    disk::keep(draft.into_inner().map_err(io::IntoInnerError::into_error)?, path)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;

    fn now() -> Timestamp {
        "2026-06-01T12:00:00Z".parse().unwrap()
    }

    #[test]
    fn a_file_goes_after_a_year_and_no_other_file_is_touched() {
        let folder = tempfile::tempdir().unwrap();
        let files = [
            ("2025-05-31.jsonl", false),
            ("2025-05-31.120000000000.jsonl", false),
            ("2025-06-01.jsonl", true),
            ("2020-01-01.jsonl.gz", true),
            ("notes.jsonl", true),
        ];
        for (name, _) in files {
            fs::write(folder.path().join(name), "{}\n").unwrap();
        }
        prune(folder.path(), now(), LARGEST_LOG_BYTES).unwrap();
        assert_eq!(files.map(|(name, _)| (name, folder.path().join(name).exists())), files);
    }

    #[test]
    fn a_flood_pushes_out_only_its_own_oldest_lines() {
        let folder = tempfile::tempdir().unwrap();
        let read = |n: u32| format!("{}\n", json!({ "tenant": "noisy", "n": n }));
        let flood = |range: std::ops::Range<u32>| range.map(read).collect::<String>();
        let others = [json!({ "tenant": "quiet" }), json!({ "tenant": "noisy", "changes": [] })];
        let others = others.map(|line| format!("{line}\n")).concat() + "damaged\n";
        let files = [
            ("2026-05-01.jsonl", others.clone() + &flood(0..1000)),
            ("2026-05-02.jsonl", flood(1000..2000)),
            ("2026-06-01.080000000000.jsonl", flood(2000..3000)),
            ("2026-06-01.jsonl", flood(3000..4000)),
        ];
        for (name, text) in &files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        prune(folder.path(), now(), 20_000).unwrap();
        let [first, second, third, open] =
            files.each_ref().map(|(name, _)| fs::read_to_string(folder.path().join(name)).ok());
        assert_eq!((first, second), (Some(others), None));
        let third = third.unwrap();
        assert!((14_000..=15_000).contains(&third.len()) && third.ends_with(&read(2999)));
        assert_eq!(open.as_ref(), Some(&files[3].1));
    }
}
