//! Reads the files, folders and standard input that `-f` names.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use stockman_api::manifest;
use walkdir::WalkDir;

use crate::cli::Recursion;

pub const STANDARD_INPUT: &str = "standard input";

/// Hidden files and folders, such as `.git`, are left out.
fn files_in(path: &Path, Recursion { recursive }: Recursion) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_manifest = |file: &Path| {
        let is = |extension: &str| {
            file.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
        };
        ["yaml", "yml", "json"].into_iter().any(is)
    };
    let is_hidden =
        |file: &Path| file.file_name().is_some_and(|own| own.as_encoded_bytes().starts_with(b"."));
    let deepest = if recursive == Some(false) { 1 } else { usize::MAX };
    let walk = WalkDir::new(path).follow_links(true).max_depth(deepest).sort_by_file_name();
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(|own| own.depth() == 0 || !is_hidden(own.path())) {
        let entry = match entry {
            // An editor's lock is a hidden link to nothing.
            Err(error) if error.depth() > 0 && error.path().is_some_and(is_hidden) => continue,
            // What cannot be read may hold objects, and would pass for their removal.
            entry => entry?,
        };
        if entry.file_type().is_file() && is_manifest(entry.path()) {
            ensure!(
                entry.depth() == 1 || recursive.is_some(),
                "{}: it has manifests in a subfolder, such as {}; read them with -R, or skip them with --recursive=false",
                path.display(),
                entry.path().display()
            );
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

pub fn values_in(file: &str, content: impl Read) -> Result<Vec<(String, Value)>> {
    let mut bytes = Vec::new();
    content.take(manifest::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let values = manifest::values(&bytes).with_context(|| file.to_owned())?;
    Ok(values.into_iter().map(|value| (file.to_owned(), value)).collect())
}

/// Every object of those files and folders, with its file.
pub fn values(paths: &[PathBuf], recursion: Recursion) -> Result<Vec<(String, Value)>> {
    let mut all = Vec::new();
    for path in paths {
        let before = all.len();
        if path == Path::new("-") {
            all.extend(values_in(STANDARD_INPUT, std::io::stdin())?);
        } else {
            for file in files_in(path, recursion)? {
                all.extend(values_in(&file.to_string_lossy(), fs_err::File::open(&file)?)?);
                let most = manifest::MAX_DOCUMENTS;
                ensure!(
                    all.len() <= most,
                    "{}: the files hold more than {most} objects; apply them in parts",
                    path.display()
                );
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
