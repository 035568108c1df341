//! Kubernetes' own releases, as its download site and its mirrors lay them out.

use serde_json::json;
use stockman_api::Version;
use url::Url;

use crate::{Error, Result, archive::Checksum, download::first_word};

pub const RELEASES_URL: &str = "https://dl.k8s.io/release";
/// The programs' flags are written for this release and later ones.
const OLDEST: Version = Version { major: 1, minor: 33, patch: 0 };
const ARCHIVE: &str = "kubernetes-server-linux-amd64.tar.gz";

/// Looks up `1.37`, for its newest patch, or `1.37.1`. Returns the release and its entry as a
/// document of the catalogue.
pub async fn published_release(releases: &Url, wanted: &str) -> Result<(Version, String)> {
    let bad = || Error::BadRelease(wanted.to_owned());
    let at = |parts: &[&str]| {
        let mut url = releases.clone();
        url.path_segments_mut().map_err(|()| bad())?.pop_if_empty().extend(parts);
        Ok::<_, Error>(url)
    };
    let exact = wanted.parse::<Version>().ok();
    let first = exact.or_else(|| format!("{wanted}.0").parse().ok());
    let first = first.filter(|first| first.major == 1 && *first >= OLDEST).ok_or_else(bad)?;
    let release = match exact {
        Some(release) => release,
        None => {
            let file = format!("stable-{}.txt", first.minor_name());
            let newest = first_word(&at(&[&file])?).await?.parse::<Version>().ok();
            let newest = newest.filter(|newest| newest.is_named(wanted));
            newest.ok_or(Error::NotPublished { file, wanted: "release of that version" })?
        }
    };
    let (folder, file) = (format!("v{release}"), format!("{ARCHIVE}.sha512"));
    let checksum = Checksum::sha512(&first_word(&at(&[&folder, &file])?).await?)
        .ok_or(Error::NotPublished { file, wanted: "SHA-512 checksum" })?;
    let archive = json!({ "url": at(&[&folder, ARCHIVE])?, "sha512": checksum.to_string() });
    Ok((release, json!({ "kubernetes": { release.to_string(): [archive] } }).to_string()))
}
