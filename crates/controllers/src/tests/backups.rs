//! What reaches a cluster's etcd through an agent: backups, and changes of members.

use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};
use stockman_api::{
    BackupPolicy, Digest, FaultKind, Kind, Restore,
    agent::Report,
    etcd::{MemberChange, MemberId, MemberList},
};
use stockman_backups::Key;
use stockman_fixtures::objects::*;
use stockman_planner::Task;
use stockman_state::Operations;

use super::harness::*;

fn members() -> MemberList {
    MemberList { leader: MemberId(1), members: Vec::new(), revision: 1, alarms: Vec::new() }
}

fn healthy_agent(command: &Value, upload: Option<&Path>) -> Result<Value, String> {
    if let Some(path) = upload {
        std::fs::write(path, "snapshot").unwrap();
        return Ok(Value::Null);
    }
    if command.is_string() { Ok(json!(members())) } else { Err("etcd is busy".to_owned()) }
}

async fn backed_up_manager() -> (Manager, BackupPolicy) {
    let manager = Manager::new();
    let create = Task::CreateCredentials { cluster: "main".into(), uid: "a-main".into() };
    manager.attempt(create).await.unwrap();
    let key =
        json!({ "data": { "key": k8s_openapi::ByteString(Key::generate().text().0.into()) } });
    manager.store.put(&core("Secret", "stockman-system/backup-key", key));
    let policy = json!({
        "apiVersion": Kind::BackupPolicy.resource().api_version, "kind": "BackupPolicy",
        "metadata": { "name": "p", "uid": "p" },
        "spec": { "directory": manager.home.path().join("backups"), "every": "1h", "keep": 2 },
    });
    manager.put(&policy);
    manager.put(&control_plane_machine("c"));
    manager.context.state.heard(&id("a", "c"), Report::default(), Timestamp::now());
    manager.simulate_agent("c", healthy_agent);
    (manager, serde_json::from_value(policy).unwrap())
}

const FOLDER: &str = "a.main";

fn backup(namespace: Option<&str>) -> Task {
    Task::BackUp {
        policy: "p".into(),
        folder: FOLDER.into(),
        namespace: namespace.map(Into::into),
        fingerprint: "f".into(),
    }
}

#[tokio::test]
async fn old_backups_go_only_once_a_new_one_is_stored() {
    let (manager, policy) = backed_up_manager().await;
    let mut taken = Vec::new();
    for _ in 0..3 {
        manager.attempt(backup(Some("a"))).await.unwrap();
        taken.push(manager.context.state.unscoped().backups.get("p").unwrap()[FOLDER].name.clone());
    }
    assert_eq!(manager.attempt(backup(None)).await.unwrap_err().kind, FaultKind::Invalid);
    manager.context.state.update_scope("a", |scope| scope.agents.clear());
    let silence = manager.attempt(backup(Some("a"))).await.unwrap_err();
    assert_eq!(silence.message, "cluster main: no control-plane machine answers");

    let stored = manager.operations().list_backups(&policy).await.unwrap();
    assert_eq!(stored.iter().map(ToString::to_string).collect::<Vec<_>>(), taken[1..]);
}

#[tokio::test]
async fn a_backup_that_is_damaged_or_another_clusters_is_refused_for_good() {
    let (manager, policy) = backed_up_manager().await;
    let name = manager.operations().back_up(&policy, FOLDER.into(), Some("a")).await.unwrap();
    let restore = Restore {
        number: 1,
        policy: "p".into(),
        backup: name.to_string(),
        done: false,
        etcd_revision: 0,
    };
    let stage = async || manager.attempt(Task::StageBackup(restore.clone())).await;
    stage().await.unwrap();
    assert_eq!(manager.scope().staged.as_ref().unwrap().snapshot.sha256, Digest::of("snapshot"));

    let mut successor = cluster("a");
    successor["metadata"]["uid"] = json!("another");
    manager.put(&successor);
    let refusal = stage().await.unwrap_err();
    assert!(
        refusal.kind == FaultKind::Invalid && refusal.message.contains("another cluster"),
        "{refusal}"
    );

    manager.put(&cluster("a"));
    let mut files = std::fs::read_dir(manager.home.path().join("backups").join(FOLDER)).unwrap();
    let path = files.next().unwrap().unwrap().path();
    let sealed = std::fs::read(&path).unwrap();
    std::fs::write(path, &sealed[..sealed.len() - 1]).unwrap();
    let refusal = stage().await.unwrap_err();
    assert!(
        refusal.kind == FaultKind::Invalid && refusal.message.starts_with(&restore.backup),
        "{refusal}"
    );
}

#[tokio::test(start_paused = true)]
async fn members_are_read_past_a_silent_agent_and_a_refused_change_may_be_retried() {
    let (manager, _) = backed_up_manager().await;
    let read = |names: &[&str]| Task::ReadMemberList {
        via: names.iter().map(|name| id("a", name)).collect(),
        restore_generation: 0,
    };
    manager.attempt(read(&["m", "c"])).await.unwrap();
    let change = Task::ChangeMembers {
        via: vec![id("a", "c")],
        expected: members(),
        change: MemberChange::Disarm,
    };
    let refusal = manager.attempt(change).await.unwrap_err();
    assert_eq!((refusal.kind, &*refusal.message), (FaultKind::Transient, "etcd is busy"));
    assert!(manager.scope().member_list.is_some());
    assert!(manager.attempt(read(&["m"])).await.is_err() && manager.scope().member_list.is_none());
}
