//! Reads the files, folders and standard input that `-f` names.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use stockman_api::manifest;

fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files: Vec<PathBuf> =
        fs_err::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    files.retain(|file| {
        let hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is = |extension: &str| {
            file.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
        };
        !hidden && file.is_file() && ["yaml", "yml", "json"].into_iter().any(is)
    });
    files.sort();
    Ok(files)
}

pub fn values_in(file: &str, content: impl Read) -> Result<Vec<(String, Value)>> {
    let mut bytes = Vec::new();
    content.take(manifest::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let values = manifest::values(&bytes).with_context(|| file.to_owned())?;
    Ok(values.into_iter().map(|value| (file.to_owned(), value)).collect())
}

/// Every object of those files and folders, with its file.
pub fn values(paths: &[PathBuf]) -> Result<Vec<(String, Value)>> {
    let mut all = Vec::new();
    for path in paths {
        let before = all.len();
        if path == Path::new("-") {
            all.extend(values_in("standard input", std::io::stdin())?);
        } else {
            for file in files_in(path)? {
                all.extend(values_in(&file.to_string_lossy(), fs_err::File::open(&file)?)?);
            }
        }
        ensure!(
            all.len() > before,
            "{}: it holds no objects; see examples/demo.yaml",
            path.display()
        );
    }
    Ok(all)
}
