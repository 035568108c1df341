//! The namespaces' loops, with the real planner.

use std::time::Duration;

use serde_json::json;
use stockman_api::{Kind, Machine, ScopeKey, Site};
use stockman_apiserver::ApiServer;
use stockman_fixtures::objects::*;
use stockman_pki::ManagerCredentials;
use stockman_state::Operations;
use stockman_store::{MachinesHome, Store};

use super::{harness::*, simulated_provider::SimulatedProvider};
use crate::{reconcile, start::start};

#[tokio::test(start_paused = true)]
async fn a_started_manager_converges_then_writes_nothing_and_follows_namespaces_as_they_come_and_go()
 {
    let home = tempfile::tempdir().unwrap();
    let server = ApiServer::new();
    let mut unclaimed = site("local");
    unclaimed["status"] = json!({});
    server.put(&unclaimed);
    let store = Store {
        identity: identity(1),
        paused: false,
        credentials: ManagerCredentials::generate().unwrap(),
        machines: MachinesHome {
            id: "home".into(),
            network: "10.0.0.0/16".parse().unwrap(),
            dir: home.path().into(),
        },
    };
    let controllers =
        start(server.client(), store, settings(home.path(), &SimulatedProvider::default())).await;
    assert!(
        controllers.view.unscoped().sites.contains_key("site")
            && controllers.view.readiness().is_err()
    );
    pass_seconds(10).await;
    assert_eq!(controllers.view.readiness(), Ok(()));
    let claimed = server.get::<Site>("site").unwrap();
    assert_eq!(claimed.home(), Some(&"home".into()));
    // The Site is listed only once the watch has shown the claim.
    assert!(controllers.state.unscoped().inventories.contains_key("site"));
    server.take_writes();
    pass_seconds(60).await;
    assert_eq!(server.take_writes(), [""; 0]);

    let mut unreadable = machine("b", "bad");
    unreadable["spec"]["providerID"] = json!(1);
    let told = ["patch machines/status b/bad", "update events b/stockman-step-0"];
    for _ in 0..2 {
        // Each change is found by a fresh listing, as after a long break in the watch.
        server.put(&unreadable);
        server.compact();
        pass_seconds(2).await;
        assert_eq!(server.take_writes(), told);
        assert_eq!(controllers.state.keys(Kind::Machine).len(), 1);
        server.remove::<Machine>("b/bad");
        server.compact();
        pass_seconds(2).await;
        assert!(controllers.view.scope("b").is_none());
    }

    // A watch that lags does not make it write the same status again.
    server.delay_next("watch machines", 1, Duration::from_secs(30));
    server.put(&unreadable);
    server.compact();
    pass_seconds(10).await;
    assert_eq!(server.take_writes(), told);
}

async fn writes_in_50_seconds(code: u16) -> (usize, String) {
    let manager = Manager::new();
    manager.store.fail_next("write", 200, code);
    tokio::select! {
        () = reconcile::run(&manager.context, &ScopeKey::Global, || {}) => panic!("the fleet's loop ended"),
        () = pass_seconds(50) => {}
    }
    // Each pass writes the Site, and the home's BackupPolicy.
    (manager.store.take_writes().len() / 2, manager.operations().metrics().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_busy_store_is_asked_ever_more_rarely_and_a_failing_one_each_second() {
    // That is after 0, 1, 3, 7, 15, 31 and 47 seconds.
    let (writes, metrics) = writes_in_50_seconds(429).await;
    assert_eq!(writes, 7);
    assert!(metrics.contains("result=\"Throttled\"} 7\n"), "{metrics}");
    // It also rests for a multiple of the real time that planning took.
    let (writes, _) = writes_in_50_seconds(500).await;
    assert!((20..=51).contains(&writes), "{writes}");
}

#[tokio::test]
async fn metrics_count_the_fleet_and_escape_what_users_wrote() {
    let manager = Manager::new();
    for name in ["x", "y"] {
        let mut labelled = machine("a", name);
        labelled["metadata"]["labels"] = json!({ stockman_api::keys::POOL_LABEL: "a\"b" });
        manager.put(&labelled);
    }
    manager.put(&json!({
        "apiVersion": Kind::NodePool.resource().api_version, "kind": "NodePool",
        "metadata": { "namespace": "a", "name": "p" }, "spec": { "machineType": "small" },
        "status": { "desiredReplicas": 3, "readyReplicas": 2 },
    }));
    let metrics = manager.operations().metrics().unwrap();
    for line in [
        r#"stockman_machines{namespace="a",pool="a\"b",phase="Pending"} 2"#,
        r#"stockman_pool_machines{namespace="a",pool="p",state="ready"} 2"#,
        r#"stockman_ready{kind="cluster",namespace="a",name="main"} 0"#,
        "stockman_leader 1",
        "stockman_held 0",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line}\n{metrics}");
    }
}
