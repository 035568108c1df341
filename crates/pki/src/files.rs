//! How keys and authorities are laid out as the files of a Secret.

use std::{collections::BTreeMap, num::ParseIntError, str::FromStr};

use stockman_api::agent::Sensitive;

use crate::{Authority, Credential, Error, Result};

/// Texts by their file names, as a Secret holds them.
pub type Files = BTreeMap<String, String>;

pub(crate) fn file(files: &Files, name: &str) -> Result<Sensitive> {
    files.get(name).cloned().map(Sensitive).ok_or_else(|| Error::Missing(name.to_owned()))
}

pub(crate) fn number<T: FromStr<Err = ParseIntError>>(files: &Files, name: &str) -> Result<T> {
    file(files, name)?.0.parse().map_err(|source| Error::NoNumber { file: name.to_owned(), source })
}

pub(crate) fn authority(files: &Files, name: &str) -> Result<Authority> {
    let certificate = file(files, &format!("{name}.crt"))?.0;
    Ok(Authority {
        credential: Credential { certificate, key: file(files, &format!("{name}.key"))? },
        bridge: files.get(&format!("{name}-bridge.crt")).cloned(),
        previous: files.get(&format!("{name}-previous.crt")).cloned(),
    })
}

pub(crate) fn put_authority(files: &mut Files, name: &str, authority: &Authority) {
    let parts = [
        (".crt", Some(&authority.credential.certificate)),
        (".key", Some(&authority.credential.key.0)),
        ("-bridge.crt", authority.bridge.as_ref()),
        ("-previous.crt", authority.previous.as_ref()),
    ];
    for (ending, text) in parts {
        if let Some(text) = text {
            files.insert(format!("{name}{ending}"), text.clone());
        }
    }
}
