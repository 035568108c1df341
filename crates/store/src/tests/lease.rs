use std::time::Duration;

use stockman_apiserver::ApiServer;
use tokio::time::{Instant, timeout};

use crate::lease::{Candidate, leader_url};

async fn candidates() -> (ApiServer, Candidate, Candidate) {
    let server = ApiServer::new();
    server.add_namespace("stockman-system");
    let enter = async |name: &str| {
        Candidate::enter(server.client(), name.into(), format!("url-{name}"), name).await.unwrap()
    };
    let first = enter("a").await;
    let second = enter("b").await;
    (server, first, second)
}

#[tokio::test(start_paused = true)]
async fn a_frozen_leader_stops_well_before_a_standby_starts() {
    let (server, leader, standby) = candidates().await;
    assert_eq!(leader.agent_urls().await.unwrap(), ["a", "b"]);
    let guard = leader.win().await;
    assert!(guard.check().is_ok());
    let mut takeover = Box::pin(standby.win());
    assert!(timeout(Duration::from_secs(11), &mut takeover).await.is_err());
    assert!(guard.check().is_err());
    assert!(timeout(Duration::from_secs(3), &mut takeover).await.is_err());
    assert!(takeover.await.check().is_ok());

    // Waking up, it neither acts nor gives away what is no longer its own.
    leader.hold().await;
    leader.resign().await;
    assert!(guard.check().is_err());
    assert_eq!(leader_url(&server.client()).await.unwrap().as_deref(), Some("url-b"));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_renews_keeps_the_lease_until_it_resigns() {
    let (server, leader, standby) = candidates().await;
    let guard = leader.win().await;
    server.lose_next_reply("update leases");
    tokio::select! {
        () = leader.hold() => panic!("the leader gave up"),
        _ = standby.win() => panic!("the standby took a Lease that was held"),
        () = tokio::time::sleep(Duration::from_secs(41)) => {}
    }
    assert!(guard.check().is_ok());
    leader.resign().await;
    assert!(guard.check().is_err());
    assert_eq!(leader_url(&server.client()).await.unwrap(), None);
    assert!(timeout(Duration::from_secs(1), standby.win()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_gives_up_in_time() {
    let (server, leader, _) = candidates().await;
    let guard = leader.win().await;
    server.set_away(true);
    let began = Instant::now();
    leader.hold().await;
    assert_eq!(began.elapsed().as_secs(), 10);
    assert!(guard.check().is_err());
}
