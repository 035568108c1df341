use stockman_api::etcd::Alarm;
use tonic::Code;

use super::*;
use crate::{
    messages::{AlarmMember, AlarmType},
    simulated::SimulatedEtcd,
};

fn health(member_list: &MemberList) -> Vec<bool> {
    member_list.members.iter().map(|member| member.healthy).collect()
}

/// The changes that etcd received, each as the member that was asked, the method and the message.
async fn changes(etcd: &SimulatedEtcd, change: MemberChange) -> Result<Vec<String>> {
    let client = etcd.client();
    client.change(&client.member_list().await?, change).await?;
    Ok(std::mem::take(&mut etcd.state.lock().changes))
}

#[tokio::test]
async fn members_are_listed_by_id_with_their_health_and_sizes() {
    let etcd = SimulatedEtcd::start(2).await;
    etcd.state.lock().members.reverse();
    let member = |id: u8| Member {
        id: MemberId(id.into()),
        name: format!("member-{id}"),
        address: Ipv4Addr::new(127, 0, 0, id),
        learner: false,
        healthy: true,
        size: 100,
        used: 50,
    };
    let members = vec![member(1), member(2)];
    let expected = MemberList { leader: MemberId(1), members, revision: 42, alarms: Vec::new() };
    assert_eq!(etcd.client().member_list().await.unwrap(), expected);
    assert_eq!(etcd.state.lock().alarm_reads, 0);
}

#[tokio::test]
async fn a_voter_must_pass_the_health_check_and_a_learner_need_only_answer() {
    let etcd = SimulatedEtcd::start(3).await;
    etcd.state.lock().unhealthy = vec![2, 3];
    etcd.state.lock().members[2].is_learner = true;
    assert_eq!(health(&etcd.client().member_list().await.unwrap()), [true, false, true]);
}

#[tokio::test]
async fn a_member_whose_address_another_has_taken_is_not_healthy() {
    let etcd = SimulatedEtcd::start(2).await;
    etcd.state.lock().members[1].id = 9;
    assert_eq!(health(&etcd.client().member_list().await.unwrap()), [true, false]);
}

#[tokio::test]
async fn there_is_no_list_without_a_leader_or_without_an_address() {
    let etcd = SimulatedEtcd::start(1).await;
    etcd.state.lock().leader = 0;
    assert!(matches!(etcd.client().member_list().await, Err(Error::NoLeader)));
    etcd.state.lock().members[0].peer_urls = vec!["https://name.invalid:2380".to_owned()];
    assert!(matches!(etcd.client().member_list().await, Err(Error::NoMemberAddress)));
}

#[tokio::test]
async fn membership_changes_go_to_the_leader_and_defragmentation_to_its_member() {
    let etcd = SimulatedEtcd::start(3).await;
    etcd.state.lock().leader = 2;
    let add = r#"2 MemberAdd MemberAddRequest { peer_urls: ["https://127.0.0.9:2380"], is_learner: true }"#;
    for (change, expected) in [
        (MemberChange::AddLearner(Ipv4Addr::new(127, 0, 0, 9)), add),
        (MemberChange::Promote(MemberId(3)), "2 MemberPromote MemberRequest { id: 3 }"),
        (MemberChange::Remove(MemberId(3)), "2 MemberRemove MemberRequest { id: 3 }"),
        (MemberChange::MoveLeader(MemberId(1)), "2 MoveLeader MemberRequest { id: 1 }"),
        (MemberChange::Defragment(MemberId(3)), "3 Defragment ()"),
    ] {
        assert_eq!(changes(&etcd, change).await.unwrap(), [expected]);
    }
    let unknown = changes(&etcd, MemberChange::Defragment(MemberId(8))).await;
    assert!(matches!(unknown, Err(Error::NoSuchMember(MemberId(8)))));
}

#[tokio::test]
async fn a_change_is_refused_once_a_members_health_differs() {
    let etcd = SimulatedEtcd::start(3).await;
    let client = etcd.client();
    let expected = client.member_list().await.unwrap();
    etcd.state.lock().unhealthy = vec![2];
    let refused = client.change(&expected, MemberChange::Remove(MemberId(3))).await;
    assert!(matches!(refused, Err(Error::MembersChanged)));
    assert!(etcd.state.lock().changes.is_empty());
}

#[tokio::test]
async fn each_healthy_voter_is_compacted_and_having_been_compacted_is_no_failure() {
    let etcd = SimulatedEtcd::start(4).await;
    etcd.state.lock().unhealthy = vec![2];
    etcd.state.lock().members[2].is_learner = true;
    etcd.state.lock().refusal = Some(Code::OutOfRange);
    let expected = [1, 4]
        .map(|id| format!("{id} Compact CompactionRequest {{ revision: 7, physical: true }}"));
    assert_eq!(changes(&etcd, MemberChange::Compact(7)).await.unwrap(), expected);

    for (code, is_retryable) in [(Code::Unavailable, true), (Code::PermissionDenied, false)] {
        etcd.state.lock().refusal = Some(code);
        let error = changes(&etcd, MemberChange::Compact(7)).await.unwrap_err();
        assert_eq!(error.to_string(), "etcdserver: simulated refusal");
        assert_eq!(error.is_retryable(), is_retryable);
    }
}

#[tokio::test]
async fn only_alarms_about_space_are_disarmed() {
    let etcd = SimulatedEtcd::start(2).await;
    etcd.state.lock().alarms = vec![
        AlarmMember { member_id: 1, alarm: AlarmType::Corrupt.into() },
        AlarmMember { member_id: 2, alarm: AlarmType::NoSpace.into() },
    ];
    let alarms = etcd.client().member_list().await.unwrap().alarms;
    assert_eq!(alarms, [Alarm::Corrupt(MemberId(1)), Alarm::NoSpace(MemberId(2))]);
    let expected = "1 Alarm AlarmRequest { action: Deactivate, member_id: 2, alarm: NoSpace }";
    assert_eq!(changes(&etcd, MemberChange::Disarm).await.unwrap(), [expected]);
}
