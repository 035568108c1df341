use std::time::Duration;

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use stockman_api::{
    Digest, Machine, MachineUid,
    agent::{AgentCommand, Report, SYNC_HOLD, Sensitive},
};
use stockman_fixtures::objects::*;
use stockman_pki::{Holder, ManagerCredentials, Profile, new_key};
use tokio::time::Instant;

use super::harness::*;
use crate::peer::Peer;

fn signing_request(key: &Sensitive) -> String {
    Profile::client("system:admin").in_group("system:masters").request(key).unwrap()
}

fn holder_of(certificate: &Value) -> Holder {
    let der = CertificateDer::from_pem_slice(certificate.as_str().unwrap().as_bytes()).unwrap();
    Holder::from_der(&der).unwrap()
}

async fn enrol(manager: &Manager, key: &Sensitive, seconds_left: i64) -> (u16, String) {
    let machine = id("a", "new");
    let token =
        manager.view.credentials.token(&machine, Timestamp::now().as_second() + seconds_left);
    let request = json!({ "machine": machine, "token": token, "csr": signing_request(key) });
    manager.call(&STRANGER, "POST /agent/v1/enrol", request).await
}

async fn sync(manager: &Manager, agent: &Peer, revision: &Value) -> (u16, String) {
    let request = json!({ "revision": revision, "report": Report::default(), "workingOn": [] });
    manager.call(agent, "POST /agent/v1/sync", request).await
}

#[tokio::test]
async fn a_token_enrols_the_first_key_as_often_as_it_asks_and_no_other() {
    let manager = Manager::new();
    manager.put(&machine("a", "new"));
    let [first, second] = [(); 2].map(|()| new_key().unwrap());
    assert_eq!(enrol(&manager, &first, -60).await.0, 403);

    manager.store.fail_next("patch machines/status", 1, 409);
    manager.store.lose_next_reply("patch machines/status");
    assert_eq!(enrol(&manager, &first, 60).await.0, 503);
    assert_eq!(enrol(&manager, &second, 60).await.0, 403);
    let agent = Peer(Some(holder_of(&parsed(enrol(&manager, &first, 60).await)["certificate"])));
    assert_eq!(sync(&manager, &agent, &Value::Null).await.0, 200);

    // A renewal needs only the key, and no store.
    manager.store.set_away(true);
    assert_eq!(enrol(&manager, &first, -60).await.0, 200);
}

#[tokio::test]
async fn a_token_is_useless_once_its_machine_is_gone_or_replaced() {
    let manager = Manager::new();
    let key = new_key().unwrap();
    manager.put(&machine("a", "new"));
    manager.store.remove::<Machine>("a/new");
    let gone = enrol(&manager, &key, 60).await;
    assert_eq!(gone.0, 403);
    let mut successor = machine("a", "new");
    successor["metadata"]["uid"] = json!("later");
    manager.put(&successor);
    assert_eq!(enrol(&manager, &key, 60).await, gone);
}

#[tokio::test]
async fn only_the_key_that_a_machine_is_bound_to_is_its_agent() {
    let manager = Manager::new();
    let other_key = holder(&id("a", "m"), ManagerCredentials::AGENT_GROUP, Digest::of("b"));
    for caller in [STRANGER, operator(), other_key] {
        assert_eq!(sync(&manager, &caller, &Value::Null).await.0, 403);
    }
    assert!(manager.view.scope("a").unwrap().agents.is_empty());
    manager.state.saw_gone(&object(&machine("a", "m")).key(), None);
    assert_eq!(sync(&manager, &agent_of("a"), &Value::Null).await.0, 403);
}

#[tokio::test(start_paused = true)]
async fn a_sync_is_held_until_there_is_news_for_that_agent() {
    let manager = Manager::new();
    let agent = agent_of("a");
    let revision = parsed(sync(&manager, &agent, &Value::Null).await)["update"]["id"].clone();
    assert!(
        revision.is_string()
            && manager.view.scope("a").unwrap().agents.contains_key(&MachineUid::from("a-m"))
    );
    let sync_during = async |change: &dyn Fn()| {
        let began = Instant::now();
        let later = async {
            tokio::time::sleep(Duration::from_secs(3)).await;
            change();
        };
        let (reply, ()) = tokio::join!(sync(&manager, &agent, &revision), later);
        (began.elapsed().as_secs(), !parsed(reply)["update"].is_null())
    };
    assert_eq!(sync_during(&|| manager.state.wake_all()).await, (SYNC_HOLD.as_secs(), false));
    assert_eq!(
        sync_during(&|| manager.state.set_managers(vec!["https://new.test".into()])).await,
        (3, true)
    );
}

#[tokio::test(start_paused = true)]
async fn an_agent_uploads_and_answers_only_for_its_own_commands() {
    let manager = Manager::new();
    let path = manager.home.path().join("upload");
    std::fs::write(&path, "what an earlier try left").unwrap();
    let machine = id("a", "m");
    let asked = manager.commands.ask::<String>(
        &machine,
        AgentCommand::UploadSnapshot,
        Some(path.clone()),
        Duration::from_secs(60),
    );
    let agents = async {
        let reply = parsed(sync(&manager, &agent_of("a"), &Value::Null).await);
        let number = &reply["errands"][0][0];
        for (namespace, status) in [("b", 404), ("a", 200)] {
            let agent = agent_of(namespace);
            assert_eq!(
                manager.call(&agent, &format!("PUT /agent/v1/uploads/{number}"), json!(7)).await.0,
                status
            );
            parsed(
                manager
                    .call(
                        &agent,
                        &format!("POST /agent/v1/errands/{number}"),
                        json!({ "Ok": namespace }),
                    )
                    .await,
            );
        }
    };
    assert_eq!(tokio::join!(biased; asked, agents).0.unwrap(), "a");
    assert_eq!(std::fs::read_to_string(path).unwrap(), "7");
}

#[tokio::test]
async fn an_upload_ends_at_its_limit() {
    let mut file = Vec::new();
    assert!(crate::upload::receive("1234".into(), &mut file, 3).await.is_err());
    crate::upload::receive("123".into(), &mut file, 3).await.unwrap();
    assert_eq!(file, b"123");
}

#[tokio::test]
async fn an_agent_downloads_only_what_its_node_configuration_names() {
    let manager = Manager::new();
    let image = load_image(&manager, "a").await;
    let download = async |namespace, file: Digest| {
        manager
            .call(&agent_of(namespace), &format!("GET /agent/v1/files/{file}"), Value::Null)
            .await
            .0
    };
    assert_eq!(download("a", image).await, 200);
    assert_eq!(download("b", image).await, 404);
    assert_eq!(download("a", Digest::of("agent")).await, 404);
    assert_eq!(
        manager.call(&STRANGER, "GET /agent/v1/program", Value::Null).await,
        (200, "agent".into())
    );
}

#[tokio::test]
async fn a_worker_gets_its_own_name_whatever_it_asks_for_and_no_control_plane_identity() {
    let manager = Manager::new();
    let request = signing_request(&new_key().unwrap());
    let sign = async |identity: &str, request: &str| {
        manager
            .call(&agent_of("a"), "POST /agent/v1/certificates", json!({ identity: request }))
            .await
    };
    let signed = holder_of(&parsed(sign("kubelet-client", &request).await)["kubelet-client"]);
    assert_eq!((&*signed.user, signed.group.as_deref()), ("system:node:m", Some("system:nodes")));
    assert_eq!(sign("etcd", &request).await.0, 403);
    assert_eq!(sign("kubelet-client", "not a request").await.0, 400);

    // A cluster that somebody else runs would sign the names in the request.
    manager.state.remove_credentials("a", &"a-main".into());
    let external = stockman_state::ExternalCluster {
        server: "https://other.test".into(),
        ca: "ca".into(),
        kubeconfig: json!({}),
    };
    manager.state.set_external("a", &"a-main".into(), external.into());
    assert_eq!(sign("kubelet-client", &request).await.0, 403);
    let honest = Profile::client("system:node:m")
        .in_group("system:nodes")
        .request(&new_key().unwrap())
        .unwrap();
    assert_eq!(
        parsed(sign("kubelet-client", &honest).await)["kubelet-client"],
        "signed by the cluster"
    );
}
