//! A host that does not answer, and one whose claim was lost.

use russh::{
    Channel, ChannelId,
    keys::{
        PrivateKey,
        ssh_key::{LineEnding, private::Ed25519Keypair},
    },
    server::{self, Auth, ChannelOpenHandle, Msg, Session, VerifiedPublicKey},
};
use serde_json::json;
use stockman_api::Power;
use tokio::net::TcpListener;

use super::*;
use crate::testing::{machine_id, owner, site, store, strings};

type SshResult<T> = std::result::Result<T, russh::Error>;

/// An SSH server that runs nothing, and answers every script with this text.
struct Says(String);

impl server::Handler for Says {
    type Error = russh::Error;

    async fn auth_publickey(&mut self, _: &str, _: VerifiedPublicKey<'_>) -> SshResult<Auth> {
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        _: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> SshResult<()> {
        reply.accept().await;
        Ok(())
    }

    async fn channel_eof(&mut self, id: ChannelId, session: &mut Session) -> SshResult<()> {
        session.data(id, self.0.clone().into_bytes())?;
        session.exit_status_request(id, 0)?;
        session.close(id)
    }
}

/// A Site with one host. Without `mark`, that host hangs up on every connection.
async fn start(mark: Option<String>) -> BareMetal {
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&[7; 32]));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = json!({
        "name": "r1", "address": "127.0.0.1", "port": listener.local_addr().unwrap().port(),
        "hostKey": key.public_key().to_openssh().unwrap(),
    });
    let secret = strings([("ssh-privatekey", key.to_openssh(LineEnding::LF).unwrap().as_str())]);
    let mut config = server::Config::default();
    config.keys.push(key);
    let config = Arc::new(config);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Some(mark) = mark.clone() {
                tokio::spawn(server::run_stream(config.clone(), stream, Says(mark)).await.unwrap());
            }
        }
    });
    let mut site = site("baremetal");
    site.spec.hosts.push(serde_json::from_value(host).unwrap());
    BareMetal::connect(&site, &secret, &store()).await.unwrap()
}

#[tokio::test]
async fn a_host_that_does_not_answer_keeps_its_claim_and_counts_as_running() {
    let cloud = start(None).await;
    assert!(cloud.look_up(&machine_id("a")).await.unwrap().is_empty());
    let mut claim = cloud.tagger.pairs(&owner("a"));
    claim.extend(strings([(ADDRESS, "127.0.0.1"), ("stockman-stage", "marked")]));
    let add = |claims: &mut Claims| drop(claims.insert("r1".to_owned(), claim.clone()));
    cloud.store.claims("site", &add).await.unwrap();

    let instance = cloud.list().await.unwrap().remove(0);
    assert!(matches!(instance.power, Power::Running { .. }));
    cloud.delete(&instance).await.unwrap_err();
    assert_eq!(cloud.look_up(&machine_id("a")).await.unwrap(), [instance]);
}

#[tokio::test]
async fn a_host_whose_claim_was_lost_is_known_by_its_mark() {
    let cloud = start(Some(Tagger::new(&site("baremetal")).text(&owner("a")))).await;
    assert!(cloud.look_up(&machine_id("a")).await.unwrap_err().message.contains("host r1"));
    assert!(cloud.look_up(&machine_id("b")).await.unwrap().is_empty());
}
