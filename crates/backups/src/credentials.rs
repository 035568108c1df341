//! The credentials that work now, kept beside a store's backups so that a restore revives no other.

use std::path::Path;

use serde::{Deserialize, Serialize};
use stockman_api::CredentialStanding;
use stockman_pki::Files;

use crate::{Key, Repository, Result, archive};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct CurrentCredentials {
    #[serde(flatten)]
    pub standing: CredentialStanding,
    /// The managers' own keys, which agents trust however old the backup is.
    pub manager: Files,
}

impl CurrentCredentials {
    /// It is no backup's name, so the file is neither listed nor expired.
    pub fn file_in(folder: &str) -> String {
        format!("{folder}/credentials.age")
    }

    pub async fn store(&self, repository: &Repository, folder: &str, key: &Key) -> Result<()> {
        let mut sealed = Vec::new();
        archive::write_sealed(key, self, &mut sealed)?;
        repository.write(&Self::file_in(folder), sealed.into()).await
    }

    /// Returns `None` if no manager has stored them in that folder.
    pub async fn fetch(
        repository: &Repository,
        folder: &str,
        key: &Key,
        scratch: &Path,
    ) -> Result<Option<Self>> {
        let name = Self::file_in(folder);
        // A server may refuse to say that a file is missing, so its listing is asked.
        if !repository.has(&name).await? {
            return Ok(None);
        }
        archive::read_sealed(key, repository.get(&name, scratch).await?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use stockman_api::BackupPolicy;

    use super::*;
    use crate::Error;

    #[tokio::test]
    async fn the_list_is_no_backup_and_opens_only_with_the_key_of_its_time_or_a_later_one() {
        let folder = tempfile::tempdir().unwrap();
        let spec = from_value(json!({ "directory": folder.path() })).unwrap();
        let repository = Repository::of(&BackupPolicy::new("p", spec), None, None).unwrap();
        let old = Key::generate();
        let new = old.successor();
        let fetch =
            async |key| CurrentCredentials::fetch(&repository, "store.1", key, folder.path()).await;
        assert_eq!(fetch(&new).await.unwrap(), None);

        let standing = CredentialStanding { ids: ["a".to_owned()].into(), ..Default::default() };
        let current = CurrentCredentials { standing, manager: Files::new() };
        current.store(&repository, "store.1", &new).await.unwrap();
        assert_eq!(repository.list("").await.unwrap(), []);
        assert!(matches!(fetch(&old).await, Err(Error::WrongKey)));
        let later = Key::parse(&new.successor().text().0).unwrap();
        assert_eq!(fetch(&later).await.unwrap(), Some(current));
    }
}
