//! The image that a machine's disk is a copy-on-write layer over.
//!
//! A download goes into a volume with a new name, and counts once an empty volume marks it as whole.
//! So no machine is ever built on a part of one, and none is replaced under a machine.

use std::time::Duration;

use sha2::{Digest as _, Sha256};
use stockman_api::{Digest, Fault, ImageUrl, validation::suggest};
use xml::escape::escape_str_pcdata;

use super::{
    calls::{Named, Volume},
    network::lacking,
    rpc::Connection,
    storage::{PREFIX, create_volume, fresh_volumes},
};
use crate::{Result, faults::root_cause};

const MARK: &str = ".whole";
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// Far more than a cloud image takes. A server must not be able to fill the pool.
const LARGEST_IMAGE: u64 = 32 << 30;
const QCOW2_MAGIC: &[u8] = b"QFI\xfb";
/// A raw disk's first sector ends in this, even with a GUID partition table.
const BOOT_SIGNATURE: &[u8] = b"\x55\xaa";

pub struct Image {
    /// The size of the disk that it holds.
    pub bytes: u64,
    /// For the XML of a volume that lies over it.
    pub backing_store: String,
}

pub fn url_of(image: &str) -> Result<Option<ImageUrl>> {
    image.contains("://").then(|| ImageUrl::parse(image).map_err(Fault::invalid)).transpose()
}

fn prefix_of(image: &str) -> String {
    format!("{PREFIX}image-{:.16}-", Digest::of(image).to_string())
}

/// Returns `None` for a URL that is yet to be downloaded.
pub async fn find(host: &mut Connection, pool: &Named, image: &str) -> Result<Option<Image>> {
    let all = fresh_volumes(host, pool).await?;
    let found = if url_of(image)?.is_some() {
        let is_whole =
            |volume: &&Volume| all.iter().any(|mark| mark.name == format!("{}{MARK}", volume.name));
        all.iter().filter(|volume| volume.name.starts_with(&prefix_of(image))).find(is_whole)
    } else {
        // Another machine's disk must not pass for an image.
        let mut others = all.iter().filter(|volume| !volume.name.starts_with(PREFIX));
        let fix = suggest(image, others.clone().map(|volume| &volume.name).take(30));
        let absent =
            || lacking(format!("its storage pool {:?} has no image {image:?}; {fix}", pool.name));
        Some(others.find(|volume| volume.name == image).ok_or_else(absent)?)
    };
    let Some(volume) = found else { return Ok(None) };
    let (format, bytes) = format_of(&host.download(volume, 512).await?)?;
    let bytes = match bytes {
        Some(bytes) => bytes,
        None => host.capacity(volume).await?,
    };
    let path = host.path(volume).await?;
    let backing_store = format!(
        "<backingStore><path>{}</path><format type='{format}'/></backingStore>",
        escape_str_pcdata(&path)
    );
    Ok(Some(Image { bytes, backing_store }))
}

/// Its format, and for qcow2 the size of its disk.
fn format_of(first_sector: &[u8]) -> Result<(&'static str, Option<u64>)> {
    let number =
        |at: usize| Some(u64::from_be_bytes(first_sector.get(at..at + 8)?.try_into().ok()?));
    if !first_sector.starts_with(QCOW2_MAGIC) {
        let is_disk = first_sector.get(510..512) == Some(BOOT_SIGNATURE);
        return is_disk.then_some(("raw", None)).ok_or(Fault::invalid(
            "its image is neither qcow2 nor a raw disk; name one that is not compressed",
        ));
    }
    // Either could lead a guest to any file of its host's.
    let has_backing_file = number(8) != Some(0);
    let has_data_file =
        first_sector.get(7) == Some(&3) && number(72).is_some_and(|features| features & 4 != 0);
    if has_backing_file || has_data_file {
        return Err(Fault::invalid(
            "its image depends on another file; make it whole with `qemu-img convert`",
        ));
    }
    Ok(("qcow2", number(24)))
}

async fn request(source: &ImageUrl) -> Result<reqwest::Response> {
    let client =
        reqwest::Client::builder().connect_timeout(SILENCE_TIMEOUT).read_timeout(SILENCE_TIMEOUT);
    // With no checksum, TLS is all that vouches for it, so no redirect may leave that.
    let client = client.https_only(source.sha256.is_none()).build().map_err(Fault::transient)?;
    let response =
        client.get(source.url.clone()).send().await.map_err(|error| unreachable(source, &error))?;
    match response.status() {
        status if status.is_success() => Ok(response),
        status => Err(lacking(format!(
            "cannot download {}: the server answers {status}; correct the image",
            source.url
        ))),
    }
}

fn unreachable(source: &ImageUrl, error: &reqwest::Error) -> Fault {
    let fix = "let the manager reach it, or name a volume of the storage pool as the image";
    lacking(format!("cannot download {}: {}; {fix}", source.url, root_cause(error)))
}

/// Fails if the download would not begin.
pub async fn check(source: &ImageUrl) -> Result<()> {
    request(source).await.map(drop)
}

/// Passes the image through the manager to the host, so the host needs no way to its server.
pub async fn download(
    host: &mut Connection,
    pool: &Named,
    image: &str,
    source: &ImageUrl,
) -> Result<()> {
    let mut response = request(source).await?;
    let name = format!("{}{:.8}", prefix_of(image), uuid::Uuid::new_v4().to_string());
    let volume = create_volume(host, pool, &name, ("raw", 0), "").await?;
    host.begin_upload(&volume).await?;
    let (mut hasher, mut bytes) = (Sha256::new(), 0);
    while let Some(chunk) = response.chunk().await.map_err(|error| unreachable(source, &error))? {
        bytes += chunk.len() as u64;
        if bytes > LARGEST_IMAGE {
            return Err(Fault::invalid(format!(
                "its image is past the limit of {} GiB",
                LARGEST_IMAGE >> 30
            )));
        }
        hasher.update(&chunk);
        host.write(&chunk).await?;
    }
    host.finish().await?;
    let found = Digest::from(hasher);
    if source.sha256.is_some_and(|expected| expected != found) {
        return Err(Fault::invalid(format!(
            "{} has the SHA-256 {found}; correct the image's checksum",
            source.url
        )));
    }
    format_of(&host.download(&volume, 512).await?)?;
    create_volume(host, pool, &format!("{name}{MARK}"), ("raw", 0), "").await.map(drop)
}

/// Removes what downloads of the image have left that did not end well.
pub async fn remove_parts(host: &mut Connection, pool: &Named, image: &str) -> Result<()> {
    let all = fresh_volumes(host, pool).await?;
    let is_part = |volume: &&Volume| {
        volume.name.starts_with(&prefix_of(image))
            && all
                .iter()
                .all(|mark| !mark.name.starts_with(&volume.name) || !mark.name.ends_with(MARK))
    };
    for part in all.iter().filter(is_part) {
        // Somebody may have removed the mark of an image that is in use.
        let mut is_in_use = false;
        for other in all.iter().filter(|other| other.name != part.name) {
            is_in_use |= host.describe_volume(other).await?.contains(&part.name);
        }
        if !is_in_use {
            host.delete_volume(part).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_a_whole_qcow2_or_a_raw_disk() {
        let with = |bytes: &[(usize, &[u8])]| {
            let mut sector = [0; 512];
            bytes.iter().for_each(|(at, part)| sector[*at..at + part.len()].copy_from_slice(part));
            format_of(&sector).ok()
        };
        let qcow2 = (0, &b"QFI\xfb\0\0\0\x03"[..]);
        assert_eq!(with(&[qcow2, (30, &[2])]), Some(("qcow2", Some(512))));
        assert_eq!(with(&[(510, BOOT_SIGNATURE)]), Some(("raw", None)));
        assert_eq!(
            [with(&[qcow2, (15, &[1])]), with(&[qcow2, (79, &[4])]), with(&[(0, b"<html>")])],
            [None; 3]
        );
        assert!(format_of(b"").is_err() && format_of(QCOW2_MAGIC).is_err());
    }
}
