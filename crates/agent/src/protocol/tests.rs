use std::{net::TcpListener, time::Duration};

use serde_json::{Value, json};
use stockman_api::agent::{
    AgentCommand, COMMANDS, ENROL, Health, Report, SYNC, SyncResponse, UPLOADS, VersionedNodeConfig,
};
use tokio::sync::watch;

use super::*;
use crate::{
    state::StateDir,
    testing::{SimulatedMachine, SimulatedManager, file_of, until, versioned},
};

/// It fails to list members, and never finishes a snapshot.
struct SimulatedHandler;

impl CommandHandler for SimulatedHandler {
    type Error = &'static str;

    async fn handle(&self, id: u64, command: AgentCommand) -> Result<Value, &'static str> {
        match command {
            AgentCommand::UploadSnapshot => std::future::pending().await,
            AgentCommand::ReadMemberList => Err("etcd is away"),
            _ => Ok(json!(id)),
        }
    }
}

struct Setup {
    machine: SimulatedMachine,
    manager: SimulatedManager,
    node_configs: watch::Sender<Option<VersionedNodeConfig>>,
    reports: watch::Sender<Report>,
}

impl Setup {
    async fn new() -> Self {
        let machine = SimulatedMachine::new();
        let manager = SimulatedManager::start(&machine).await;
        Self { machine, manager, node_configs: Default::default(), reports: Default::default() }
    }

    fn sync_loop(&self) -> SyncLoop<SimulatedHandler> {
        let client = self.manager.client.clone();
        SyncLoop::new(client, SimulatedHandler, self.node_configs.clone(), self.reports.subscribe())
    }

    fn answer(&self, response: SyncResponse) {
        self.manager.state.lock().sync_responses.push_back(response);
    }
}

#[tokio::test]
async fn an_agent_enrols_once_and_again_only_when_its_certificate_is_unusable() {
    let Setup { machine, manager, .. } = Setup::new().await;
    let enrolments_after_restart = async || {
        let client = machine.client(manager.user_data());
        client.upload(7, "snapshot").await.unwrap();
        client.upload(7, "snapshot").await.unwrap();
        manager.server.received(ENROL).len()
    };
    assert_eq!(enrolments_after_restart().await, 1);
    assert_eq!(enrolments_after_restart().await, 1);
    machine.write("/var/lib/stockman/agent.crt", "damaged");
    assert_eq!(enrolments_after_restart().await, 2);

    assert_eq!(manager.server.received(ENROL)[0].json()["token"], "secret");
    let upload = &manager.server.received(&format!("{UPLOADS}/7"))[0];
    assert_eq!((upload.user.as_deref(), &upload.body[..]), (Some("machine"), &b"snapshot"[..]));
}

#[tokio::test]
async fn the_next_manager_is_tried_after_a_standby_but_not_after_the_leaders_refusal() {
    let Setup { machine, manager: leader, .. } = Setup::new().await;
    let standby = SimulatedManager::start(&machine).await;
    standby.state.lock().refusal = Some(421);
    let mut user_data = standby.user_data();
    user_data.other_managers = vec![standby.server.url(), leader.server.url()];
    let client = machine.client(user_data);
    assert!(client.upload(1, "").await.unwrap_err().is_retryable());

    leader.state.lock().refusal = Some(403);
    let refused = client.upload(1, "").await.unwrap_err();
    assert_eq!(refused.to_string(), "the manager answered 403 Forbidden: simulated refusal");
    assert!(!refused.is_retryable());
    leader.state.lock().refusal = None;
    client.upload(1, "").await.unwrap();
    assert_eq!(standby.server.received(ENROL).len(), 1);
}

#[tokio::test]
async fn a_manager_with_another_authoritys_certificate_never_sees_the_token() {
    let Setup { machine, manager, .. } = Setup::new().await;
    let mut user_data = manager.user_data();
    user_data.manager_ca = machine.credentials.etcd_ca.certificate().to_owned();
    let error = machine.client(user_data).upload(1, "").await.unwrap_err();
    assert!(error.to_string().contains("invalid peer certificate"), "{error}");
    assert!(manager.server.received(ENROL).is_empty());
}

#[tokio::test]
async fn a_download_that_is_longer_than_its_file_is_cut_off() {
    let Setup { machine: _machine, manager, .. } = Setup::new().await;
    let file = file_of("short");
    manager.state.lock().files.insert(file.sha256, vec![0; 4 << 20]);
    let mut received = Vec::new();
    manager.client.download(file, &mut received).await.unwrap();
    assert!((6..1 << 20).contains(&received.len()), "{}", received.len());
}

#[tokio::test]
async fn a_node_configuration_is_stored_and_asked_for_afresh_by_each_process() {
    let setup = Setup::new().await;
    let update = versioned(setup.machine.worker());
    setup.answer(SyncResponse { update: Some(update.clone()), commands: Vec::new() });
    setup.answer(SyncResponse::default());
    setup.answer(SyncResponse::default());
    let mut sync = setup.sync_loop();
    assert!(!setup.manager.client.has_answered());
    sync.exchange().await.unwrap();
    assert!(setup.manager.client.has_answered());
    assert_eq!(setup.node_configs.borrow().as_ref(), Some(&update));
    assert_eq!(StateDir::of(&setup.machine.layout).node_config().unwrap(), Some(update.clone()));
    sync.exchange().await.unwrap();
    setup.sync_loop().exchange().await.unwrap();
    let held: Vec<_> = setup.manager.syncs().iter().map(|request| request.revision).collect();
    assert_eq!(held, [None, Some(update.id), None]);
}

#[tokio::test]
async fn a_node_configuration_from_before_a_rotation_is_refused() {
    let setup = Setup::new().await;
    let mut sync = setup.sync_loop();
    for (authority, is_accepted) in [(2, true), (2, true), (1, false)] {
        let mut node_config = setup.machine.worker();
        node_config.authority = authority;
        setup.answer(SyncResponse { update: Some(versioned(node_config)), commands: Vec::new() });
        assert_eq!(sync.exchange().await.is_ok(), is_accepted);
    }
    let stored = StateDir::of(&setup.machine.layout).node_config().unwrap().unwrap();
    assert_eq!(stored.node_config.authority, 2);
}

#[tokio::test]
async fn once_the_managers_have_a_new_authority_the_old_one_is_not_obeyed() {
    let setup = Setup::new().await;
    let mut sync = setup.sync_loop();
    let mut node_config = setup.machine.worker();
    node_config.manager_ca = Some(setup.machine.credentials.etcd_ca.certificate().to_owned());
    setup.answer(SyncResponse { update: Some(versioned(node_config)), commands: Vec::new() });
    sync.exchange().await.unwrap();
    let error = sync.exchange().await.unwrap_err();
    assert!(error.to_string().contains("invalid peer certificate"), "{error}");
}

#[tokio::test]
async fn commands_are_answered_and_those_still_running_are_reported() {
    let setup = Setup::new().await;
    let read_log = json!({ "readLog": { "component": "etcd", "offset": null, "lines": 1 } });
    let commands = [read_log, json!("readRoster"), json!("fromTheFuture"), json!("uploadSnapshot")];
    setup.answer(SyncResponse { update: None, commands: (1..).zip(commands).collect() });
    let _sync = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(setup.sync_loop().run()));
    let replies = |id: u64| setup.manager.server.received(&format!("{COMMANDS}/{id}"));
    until(|| (1..=3).all(|id| !replies(id).is_empty())).await;
    assert_eq!(replies(1)[0].json(), json!({ "Ok": 1 }));
    assert_eq!(replies(2)[0].json(), json!({ "Err": "etcd is away" }));
    let unknown = replies(3)[0].json();
    assert!(unknown["Err"].as_str().unwrap().starts_with("the agent has not been updated yet"));

    // The manager is holding a request open, and a new report does not wait for its answer.
    until(|| {
        let last = setup.manager.syncs().pop().unwrap();
        if last.report.authority == setup.reports.borrow().authority {
            setup.reports.send_modify(|report| report.authority += 1);
        }
        last.report.authority > 0 && last.working_on == [4]
    })
    .await;
}

#[tokio::test]
async fn a_detached_machine_reports_and_takes_no_more_orders() {
    let setup = Setup::new().await;
    let mut node_config = setup.machine.worker();
    node_config.detached = true;
    setup.reports.send_modify(|report| report.health = Health::Healthy);
    setup.answer(SyncResponse { update: Some(versioned(node_config)), commands: Vec::new() });
    let sync = tokio::spawn(setup.sync_loop().run());
    until(|| setup.manager.syncs().len() == 2).await;
    sync.abort();
    let last = setup.manager.syncs().pop().unwrap();
    assert_eq!((last.revision, last.report.health), (None, Health::Healthy));

    setup.manager.state.lock().refusal = Some(403);
    setup.sync_loop().report_until_forgotten().await;
    assert_eq!(setup.manager.server.received(SYNC).len(), 3);
}

#[tokio::test]
async fn a_manager_that_is_too_slow_is_called_ever_less_often_but_not_given_up() {
    let Setup { machine, manager, node_configs, reports } = Setup::new().await;
    // The kernel takes its connections, and nothing answers them.
    let overloaded = TcpListener::bind("127.0.0.1:0").unwrap();
    overloaded.set_nonblocking(true).unwrap();
    let mut user_data = manager.user_data();
    user_data.manager_url = format!("https://{}", overloaded.local_addr().unwrap());
    let client = machine.client(user_data).into();
    tokio::time::pause();
    tokio::spawn(SyncLoop::new(client, SimulatedHandler, node_configs, reports.subscribe()).run());

    let calls_in_a_minute = async || {
        tokio::time::sleep(Duration::from_mins(1)).await;
        overloaded.incoming().map_while(Result::ok).count()
    };
    assert!((6..=8).contains(&calls_in_a_minute().await));
    for _ in 0..10 {
        assert!((2..=5).contains(&calls_in_a_minute().await));
    }
}
