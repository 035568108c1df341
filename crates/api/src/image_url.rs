//! The address of a disk image that the manager downloads.

use url::Url;

use crate::Digest;

pub struct ImageUrl {
    pub url: Url,
    pub sha256: Option<Digest>,
}

impl ImageUrl {
    /// The error is the fix. It never repeats the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (address, sha256) = match text.split_once("#sha256=") {
            Some((address, digits)) => {
                (address, Some(digits.parse().or(Err("write 64 hex digits after #sha256="))?))
            }
            None => (text, None),
        };
        // The text is copied into each Machine, where more people can read it than a Secret.
        let url = crate::text::plain_url(address)
            .ok_or("write an https:// URL with no user, password or query")?;
        if url.scheme() != "https" && sha256.is_none() {
            return Err(
                "anyone on the way could change it; use https://, or end it in #sha256=CHECKSUM",
            );
        }
        Ok(Self { url, sha256 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_comes_by_https_or_with_a_checksum_and_never_with_a_password() {
        let checked = format!("http://a.test/i#sha256={}", Digest::of("i"));
        assert_eq!(ImageUrl::parse(&checked).unwrap().sha256, Some(Digest::of("i")));
        assert_eq!(ImageUrl::parse("https://a.test/i").unwrap().url.path(), "/i");
        for bad in [
            "http://a.test/i",
            "https://u:p@a.test/i",
            "https://a.test/i?key=1",
            "file:///i",
            "https://a.test/i#sha256=1",
        ] {
            assert!(ImageUrl::parse(bad).is_err(), "{bad}");
        }
    }
}
