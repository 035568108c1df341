//! Downloads an archive, resuming where an earlier try stopped, and checks it.

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{StatusCode, header::RANGE};
use stockman_disk as disk;

use crate::{Cache, Error, Result, archive::Archive, error::blocking};

/// It is told what is being fetched, how many bytes have arrived, and how many there are if known.
pub type Progress<'a> = &'a (dyn Fn(&str, u64, Option<u64>) + Sync);

const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn download(cache: &Cache, archive: &Archive, progress: Progress<'_>) -> Result<PathBuf> {
    let path = cache.downloads_dir().join(archive.sha256.to_string());
    let resumed = length(&path) > 0;
    match complete(archive, &path, progress).await {
        // The fault may lie in the part that was here before.
        Err(Error::Checksum { .. }) if resumed => complete(archive, &path, progress).await?,
        result => result?,
    }
    Ok(path)
}

async fn complete(archive: &Archive, path: &Path, progress: Progress<'_>) -> Result<()> {
    let mut furthest = length(path);
    loop {
        match transfer(archive, path, progress).await {
            // A connection that got further is worth another.
            Err(Error::Download { .. }) if length(path) > furthest => furthest = length(path),
            result => break result?,
        }
    }
    let downloaded = path.to_owned();
    let found = blocking(move || disk::measure(&downloaded)).await?.sha256;
    if found == archive.sha256 {
        return Ok(());
    }
    fs_err::remove_file(path)?;
    Err(Error::Checksum { name: archive.file_name().to_owned(), expected: archive.sha256, found })
}

fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

async fn transfer(archive: &Archive, path: &Path, progress: Progress<'_>) -> Result<()> {
    let name = archive.file_name();
    let failed = |error: reqwest::Error| {
        let host = archive.url.host_str().unwrap_or_default();
        Error::Download { name: format!("{name} from {host}"), source: error.without_url() }
    };
    let client = reqwest::Client::builder().connect_timeout(TIMEOUT).read_timeout(TIMEOUT);
    let mut request = client.build().map_err(failed)?.get(archive.url.clone());
    let had = length(path);
    if had > 0 {
        request = request.header(RANGE, format!("bytes={had}-"));
    }
    let response = request.send().await.map_err(failed)?;
    if had > 0 && response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
        return Ok(());
    }
    let mut response = response.error_for_status().map_err(failed)?;

    let mut done = if response.status() == StatusCode::PARTIAL_CONTENT { had } else { 0 };
    let total = response.content_length().map(|rest| done + rest);
    let mut file = fs_err::OpenOptions::new().create(true).append(true).open(path)?;
    disk::hand_over(path)?;
    file.set_len(done)?;
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        file.write_all(&chunk)?;
        done += chunk.len() as u64;
        progress(name, done, total);
    }
    Ok(())
}
