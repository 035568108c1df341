//! What reaches a cluster's etcd through an agent: backups, and changes of members.

use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};
use stockman_api::{
    BackupName, BackupPolicy, BackupRef, Digest, Fault, FaultKind, Kind, Restore, RestoreMode,
    agent::Report,
    etcd::{MemberChange, MemberId, MemberList},
};
use stockman_backups::Key;
use stockman_fixtures::objects::*;
use stockman_planner::{Occasion, Task};
use stockman_state::{ClusterOperations, Operations};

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

fn folder(manager: &Manager) -> String {
    manager.scope().cluster().unwrap().backup_folder()
}

async fn back_up(manager: &Manager, policy: &BackupPolicy) -> BackupName {
    manager.operations().back_up(policy, folder(manager), Some("a")).await.unwrap()
}

fn restore_of(name: &BackupName) -> Restore {
    Restore::new(1, BackupRef::new("p", name), RestoreMode::InPlace)
}

fn set_volumes(manager: &Manager, all: &[(&str, &str)]) {
    let entry = |(name, data): &(&str, &str)| ((*name).to_owned(), data.as_bytes().to_vec());
    *manager.provider.volumes.lock() = all.iter().map(entry).collect();
}

fn volume(manager: &Manager, name: &str) -> String {
    String::from_utf8(manager.provider.volumes.lock()[name].clone()).unwrap()
}

#[tokio::test]
async fn a_backup_that_fails_is_not_listed_and_expiry_spares_the_data_that_others_share() {
    let (manager, policy) = backed_up_manager().await;
    set_volumes(&manager, &[("pvc-1", "shared")]);
    let (first, second) = (back_up(&manager, &policy).await, back_up(&manager, &policy).await);
    manager.context.state.update_scope("a", |scope| scope.agents.clear());
    let silence = manager.operations().back_up(&policy, folder(&manager), Some("a")).await;
    assert_eq!(silence.unwrap_err().message, "cluster main: no control-plane machine answers");

    let expiry =
        Task::ExpireBackups { policy: "p".into(), folder: folder(&manager), backups: vec![first] };
    manager.attempt(expiry).await.unwrap();
    assert_eq!(
        manager.operations().list_backups(&policy).await.unwrap(),
        std::slice::from_ref(&second)
    );
    set_volumes(&manager, &[]);
    manager.attempt(Task::RestoreVolumes(restore_of(&second))).await.unwrap();
    assert_eq!(volume(&manager, "pvc-1"), "shared");
}

#[tokio::test]
async fn a_restore_overwrites_only_the_volumes_that_were_backed_up_just_before() {
    let (manager, policy) = backed_up_manager().await;
    set_volumes(&manager, &[("pvc-1", "old"), ("pvc-2", "old")]);
    let mut restore = restore_of(&back_up(&manager, &policy).await);
    set_volumes(&manager, &[("pvc-1", "new"), ("pvc-3", "new")]);
    let undo = back_up(&manager, &policy).await;
    set_volumes(
        &manager,
        &[("pvc-1", "new"), ("pvc-2", "new"), ("pvc-3", "new"), ("pvc-4", "new")],
    );

    manager.attempt(Task::RestoreVolumes(restore.clone())).await.unwrap();
    assert_eq!((volume(&manager, "pvc-1"), manager.provider.take_calls()), ("new".into(), vec![]));
    restore.undo = Some(BackupRef::new("p", &undo));
    manager.attempt(Task::RestoreVolumes(restore)).await.unwrap();
    assert_eq!([volume(&manager, "pvc-1"), volume(&manager, "pvc-2")], ["old", "new"]);
    assert_eq!(manager.provider.take_calls(), ["remove a/pvc-3"]);
}

#[tokio::test]
async fn a_backup_that_is_damaged_another_clusters_or_too_large_is_refused_before_the_restore() {
    let (manager, policy) = backed_up_manager().await;
    set_volumes(&manager, &[("pvc-1", "data")]);
    let restore = restore_of(&back_up(&manager, &policy).await);
    let stage = async || manager.attempt(Task::StageBackup(restore.clone())).await;
    stage().await.unwrap();
    assert_eq!(manager.scope().staged.as_ref().unwrap().snapshot.sha256, Digest::of("snapshot"));

    *manager.provider.outage.lock() = Some(Fault::new(FaultKind::NoCapacity, "the disk is full"));
    assert!(stage().await.unwrap_err().message.contains("the disk is full"));
    *manager.provider.outage.lock() = None;

    let mut successor = cluster("a");
    successor["metadata"]["uid"] = json!("another");
    manager.put(&successor);
    let refusal = stage().await.unwrap_err();
    assert!(
        refusal.kind == FaultKind::Invalid && refusal.message.contains("another cluster"),
        "{refusal}"
    );

    manager.put(&cluster("a"));
    let path = manager.home.path().join("backups").join(&restore.backup);
    let sealed = std::fs::read(&path).unwrap();
    std::fs::write(path, &sealed[..sealed.len() - 1]).unwrap();
    let refusal = stage().await.unwrap_err();
    assert!(
        refusal.kind == FaultKind::Invalid && refusal.message.starts_with(&restore.backup),
        "{refusal}"
    );
}

#[tokio::test]
async fn a_policy_that_cannot_be_written_leaves_the_backup_before_a_step_to_the_next() {
    let (manager, policy) = backed_up_manager().await;
    let mut broken = json!(policy);
    broken["metadata"] = json!({ "name": "broken", "uid": "broken" });
    broken["spec"]["directory"] = json!(manager.home.path().join("catalogue/inside"));
    manager.put(&broken);
    let occasion = Occasion::Deletion { preliminary: true };
    let safeguard = |policies: &[&str]| Task::Safeguard {
        uid: "a-main".into(),
        occasion: occasion.clone(),
        policies: policies.iter().map(|name| (*name).to_owned()).collect(),
    };
    assert!(manager.attempt(safeguard(&["broken"])).await.is_err());
    manager.attempt(safeguard(&["broken", "p"])).await.unwrap();
    assert_eq!(manager.scope().safeguards[&occasion].backup.policy, "p");
}

#[tokio::test]
async fn a_backup_whose_data_does_not_read_back_safeguards_nothing() {
    let (manager, policy) = backed_up_manager().await;
    set_volumes(&manager, &[("pvc-1", "data")]);
    back_up(&manager, &policy).await;
    // The next backup relies on these blocks, and does not store them again.
    let shards = manager.home.path().join("backups").join(folder(&manager)).join("data");
    let shard = std::fs::read_dir(shards).unwrap().next().unwrap().unwrap().path();
    for pack in std::fs::read_dir(shard.join("data")).unwrap() {
        std::fs::write(pack.unwrap().path(), "rotten").unwrap();
    }
    let occasion = Occasion::Deletion { preliminary: false };
    let task = Task::Safeguard { uid: "a-main".into(), occasion, policies: vec!["p".into()] };
    assert!(manager.attempt(task).await.unwrap_err().message.contains("damaged"));
    assert!(manager.scope().safeguards.is_empty());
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
