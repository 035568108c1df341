//! Runs scripts as root on a host whose key is the one that its Site lists.

use std::{sync::Arc, time::Duration};

use russh::{
    ChannelMsg, client,
    keys::{
        Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate,
    },
};
use stockman_api::{Fault, FaultKind, Host, StringMap};
use tokio::time::timeout;

use crate::{Result, cloud::http::quote};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(15);
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(300);
/// A host's output is outside input, so no more than this is kept.
const MOST_OUTPUT: usize = 64 << 10;

pub struct Ssh(Arc<PrivateKey>);

struct Expected(PublicKey);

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

    async fn log_in(&self, host: &Host, user: &str) -> Result<client::Handle<Expected>> {
        let expected = host_key(&host.host_key)?;
        let mut config = client::Config::default();
        // A host has a key of each type, and shows the one that is asked for.
        config.preferred.key = match expected.algorithm() {
            Algorithm::Rsa { .. } => [HashAlg::Sha512, HashAlg::Sha256]
                .map(|hash| Algorithm::Rsa { hash: Some(hash) })
                .to_vec(),
            other => vec![other],
        }
        .into();
        // Each step of a script's run is a small message that waits for its answer.
        config.nodelay = true;
        config.keepalive_interval = Some(Duration::from_secs(5));
        let address = (host.address, host.port.unwrap_or(22));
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

    /// What it prints. The script goes by standard input, so no process list shows it.
    pub async fn run(&self, host: &Host, script: &str) -> Result<String> {
        let user = host.user.as_deref().unwrap_or("root");
        let late = |_| Fault::transient("it does not answer over SSH");
        let session = timeout(LOGIN_TIMEOUT, self.log_in(host, user)).await.map_err(late)??;
        let exchange = async {
            let mut channel = session.channel_open_session().await?;
            channel.exec(true, if user == "root" { "sh -eu" } else { "sudo -n sh -eu" }).await?;
            // In braces, none of it runs unless all of it has arrived.
            channel.data(format!("{{\n{script}\n}} < /dev/null\n").as_bytes()).await?;
            channel.eof().await?;
            let mut output = Vec::new();
            let mut errors = Vec::new();
            let mut status = None;
            while let Some(message) = channel.wait().await {
                match message {
                    ChannelMsg::Data { data } if output.len() < MOST_OUTPUT => {
                        output.extend_from_slice(&data)
                    }
                    ChannelMsg::ExtendedData { data, .. } if errors.len() < MOST_OUTPUT => {
                        errors.extend_from_slice(&data)
                    }
                    ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
                    _ => {}
                }
            }
            Ok((status.ok_or(russh::Error::Disconnect)?, output, errors))
        };
        match timeout(SCRIPT_TIMEOUT, exchange).await.map_err(late)?.map_err(broken)? {
            (0, output, _) => Ok(String::from_utf8_lossy(&output).into_owned()),
            (_, _, errors) => Err(Fault::transient(quote(
                String::from_utf8_lossy(&errors).lines().last().unwrap_or("a command failed"),
            ))),
        }
    }
}

fn broken(error: russh::Error) -> Fault {
    match error {
        russh::Error::UnknownKey => {
            denied("it shows another key than its hostKey; if it was reinstalled, list the new one")
        }
        other => Fault::transient(format!("it does not answer over SSH: {other}")),
    }
}
