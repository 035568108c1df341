//! Logs in to a host whose key is the one that its Site lists.

use std::{sync::Arc, time::Duration};

use russh::{
    client,
    keys::{
        Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate,
    },
};
use stockman_api::{Fault, FaultKind, StringMap};
use tokio::time::timeout;

use crate::Result;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Ssh(Arc<PrivateKey>);

pub type Session = client::Handle<Expected>;

pub struct Expected(PublicKey);

impl client::Handler for Expected {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        shown: &PublicKeyOrCertificate,
    ) -> std::result::Result<bool, Self::Error> {
        Ok(
            matches!(shown, PublicKeyOrCertificate::PublicKey { key, .. } if key.key_data() == self.0.key_data()),
        )
    }
}

fn denied(message: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Denied, message)
}

/// From a `.pub` file's line, or one of `ssh-keyscan`'s.
fn host_key(line: &str) -> Result<PublicKey> {
    let encoded = line.split_whitespace().find(|word| word.starts_with("AAAA")).unwrap_or_default();
    russh::keys::parse_public_key_base64(encoded)
        .map_err(|_| denied("its hostKey is no public key; copy it again"))
}

impl Ssh {
    pub fn new(secret: &StringMap) -> Result<Self> {
        let text = secret
            .get("ssh-privatekey")
            .ok_or(denied("its Secret has no key ssh-privatekey; add it"))?;
        let passphrase = secret.get("passphrase").map(|text| text.trim_end_matches(['\r', '\n']));
        let key = russh::keys::decode_secret_key(text.trim_start_matches('\u{feff}'), passphrase);
        key.map(|key| Self(Arc::new(key))).map_err(|_| {
            denied("its Secret's ssh-privatekey cannot be read; correct it, or its passphrase")
        })
    }

    pub async fn log_in(&self, address: (&str, u16), user: &str, key: &str) -> Result<Session> {
        let logging_in = self.authenticate(address, user, host_key(key)?);
        timeout(LOGIN_TIMEOUT, logging_in).await.map_err(|_| silent())?
    }

    async fn authenticate(
        &self,
        address: (&str, u16),
        user: &str,
        expected: PublicKey,
    ) -> Result<Session> {
        let mut config = client::Config::default();
        // A host has a key of each type, and shows the one that is asked for.
        config.preferred.key = match expected.algorithm() {
            Algorithm::Rsa { .. } => [HashAlg::Sha512, HashAlg::Sha256]
                .map(|hash| Algorithm::Rsa { hash: Some(hash) })
                .to_vec(),
            other => vec![other],
        }
        .into();
        // Each step of a conversation is a small message that waits for its answer.
        config.nodelay = true;
        config.keepalive_interval = Some(Duration::from_secs(5));
        let mut session =
            client::connect(Arc::new(config), address, Expected(expected)).await.map_err(broken)?;
        let hash = session.best_supported_rsa_hash().await.map_err(broken)?.flatten();
        let answer = session
            .authenticate_publickey(user, PrivateKeyWithHashAlg::new(self.0.clone(), hash))
            .await;
        match answer.map_err(broken)? {
            answer if answer.success() => Ok(session),
            _ if session.is_closed() => Err(broken(russh::Error::Disconnect)),
            _ => Err(denied(format!(
                "it refuses the Site's key for {user}; add the key to that user's authorized_keys"
            ))),
        }
    }
}

pub fn silent() -> Fault {
    Fault::transient("it does not answer over SSH")
}

pub fn broken(error: russh::Error) -> Fault {
    match error {
        russh::Error::UnknownKey => {
            denied("it shows another key than its hostKey; if it was reinstalled, list the new one")
        }
        other => Fault::transient(format!("it does not answer over SSH: {other}")),
    }
}
