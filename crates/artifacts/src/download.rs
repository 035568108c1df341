//! Downloads an archive, resuming where an earlier try stopped, and checks it.

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{RequestBuilder, StatusCode, Url, header::RANGE};
use stockman_disk as disk;

use crate::{Cache, Error, Result, archive::Archive, error::blocking};

/// It is told what is being fetched, how many bytes have arrived, and how many there are if known.
pub type Progress<'a> = &'a (dyn Fn(&str, u64, Option<u64>) + Sync);

const TIMEOUT: Duration = Duration::from_secs(30);
/// A firewall that drops packets must not hold up a command for long.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// Far more than a checksum or a version takes.
const LONGEST_TEXT: usize = 4096;

fn get(url: &Url) -> reqwest::Result<RequestBuilder> {
    let client = reqwest::Client::builder().connect_timeout(TIMEOUT).read_timeout(TIMEOUT);
    Ok(client.build()?.get(url.clone()))
}

fn blame(url: &Url) -> impl Fn(reqwest::Error) -> Error + Copy {
    move |error| {
        let file = url.path().rsplit('/').next().unwrap_or_default();
        let name = format!("{file} from {}", url.host_str().unwrap_or_default());
        Error::Download { name, source: error.without_url() }
    }
}

/// Whether a download of the archive would begin now.
pub async fn is_served(archive: &Archive) -> bool {
    let Ok(request) = get(&archive.url) else { return false };
    let answer = request.header(RANGE, "bytes=0-0").timeout(PROBE_TIMEOUT).send().await;
    answer.is_ok_and(|answer| answer.status().is_success())
}

/// The first word of a small file.
pub async fn first_word(url: &Url) -> Result<String> {
    let read = async {
        let mut response = get(url)?.send().await?.error_for_status()?;
        let mut text = Vec::new();
        while text.len() < LONGEST_TEXT
            && let Some(chunk) = response.chunk().await?
        {
            text.extend(chunk);
        }
        Ok(String::from_utf8_lossy(&text).split_whitespace().next().unwrap_or_default().to_owned())
    };
    read.await.map_err(blame(url))
}

pub async fn download(cache: &Cache, archive: &Archive, progress: Progress<'_>) -> Result<PathBuf> {
    let path = cache.downloads_dir().join(archive.checksum.to_string());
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
    let (downloaded, expected) = (path.to_owned(), archive.checksum.clone());
    let found = blocking(move || expected.measure(&downloaded)).await?;
    if found == archive.checksum {
        return Ok(());
    }
    fs_err::remove_file(path)?;
    let [expected, found] = [&archive.checksum, &found].map(ToString::to_string);
    Err(Error::Checksum { name: archive.file_name().to_owned(), expected, found })
}

fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

async fn transfer(archive: &Archive, path: &Path, progress: Progress<'_>) -> Result<()> {
    let name = archive.file_name();
    let failed = blame(&archive.url);
    let mut request = get(&archive.url).map_err(failed)?;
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
