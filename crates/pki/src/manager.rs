//! The secrets that all managers of one store share.

use stockman_api::agent::Sensitive;

use crate::{
    Authority, Files, Result,
    files::{authority, file, number, put_authority},
    new_secret,
};

const FORMER_AUTHORITIES: &str = "ca-former.crt";
const PREVIOUS_TOKEN_KEY: &str = "token-previous.key";
/// An agent gets a certificate of the present authority within 20 days, or as soon as it is back.
const MOST_FORMER_AUTHORITIES: usize = 10;

#[derive(Clone, Debug)]
pub struct ManagerCredentials {
    pub ca: Authority,
    /// Earlier authorities' certificates, the latest first. They vouch only for agents, which are
    /// known by their own keys in any case.
    pub former_authorities: String,
    pub token_key: Sensitive,
    /// For tokens that were on their way at the last rotation. There is none after a leak.
    pub previous_token_key: Option<Sensitive>,
    pub generation: u32,
    /// When they last rotated, in Unix seconds.
    pub rotated: i64,
}

impl ManagerCredentials {
    pub const AGENT_GROUP: &str = "stockman:agents";
    pub const OPERATOR_GROUP: &str = "stockman:operators";

    pub fn generate() -> Result<Self> {
        Ok(Self {
            ca: Authority::generate("stockman-manager-ca")?,
            former_authorities: String::new(),
            token_key: new_secret()?,
            previous_token_key: None,
            generation: 1,
            rotated: 0,
        })
    }

    pub fn rotate(&self, generation: u32, now: i64, has_leaked: bool) -> Result<Self> {
        let earlier = crate::certificates_in(&self.former_authorities);
        let former = [self.ca.certificate()].into_iter().chain(earlier);
        Ok(Self {
            ca: self.ca.successor(&format!("stockman-manager-ca-{generation}"))?,
            former_authorities: former.take(MOST_FORMER_AUTHORITIES).collect(),
            token_key: new_secret()?,
            previous_token_key: (!has_leaked).then(|| self.token_key.clone()),
            generation,
            rotated: now,
        })
    }

    pub fn to_files(&self) -> Files {
        let mut files = Files::from([("token.key".to_owned(), self.token_key.0.clone())]);
        put_authority(&mut files, "ca", &self.ca);
        if self.generation > 1 {
            files.insert("generation".to_owned(), self.generation.to_string());
            files.insert("rotated".to_owned(), self.rotated.to_string());
            files.insert(FORMER_AUTHORITIES.to_owned(), self.former_authorities.clone());
        }
        if let Some(key) = &self.previous_token_key {
            files.insert(PREVIOUS_TOKEN_KEY.to_owned(), key.0.clone());
        }
        files
    }

    pub fn from_files(files: &Files) -> Result<Self> {
        let is_first = !files.contains_key("generation");
        Ok(Self {
            ca: authority(files, "ca")?,
            former_authorities: files.get(FORMER_AUTHORITIES).cloned().unwrap_or_default(),
            token_key: file(files, "token.key")?,
            previous_token_key: file(files, PREVIOUS_TOKEN_KEY).ok(),
            generation: if is_first { 1 } else { number(files, "generation")? },
            rotated: if is_first { 0 } else { number(files, "rotated")? },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_remembers_ten_authorities_and_after_a_leak_no_token_key() {
        let first = ManagerCredentials::generate().unwrap();
        assert_eq!(Vec::from_iter(first.to_files().into_keys()), ["ca.crt", "ca.key", "token.key"]);
        let mut latest = first.rotate(2, 7, false).unwrap();
        assert_eq!(latest.previous_token_key, Some(first.token_key));
        assert_eq!(latest.former_authorities, first.ca.certificate());
        for generation in 3..=12 {
            let files = latest.to_files();
            let read = ManagerCredentials::from_files(&files).unwrap();
            assert_eq!(read.to_files(), files);
            latest = read.rotate(generation, 7, true).unwrap();
        }
        assert_eq!(latest.previous_token_key, None);
        assert_eq!(crate::certificates_in(&latest.former_authorities).count(), 10);
    }
}
