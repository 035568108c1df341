//! The observers, through changes and outages.

use k8s_openapi::api::core::v1::{ConfigMap, Node, PersistentVolumeClaim, Secret};
use serde_json::{Value, json};
use stockman_api::{Fault, Kind, Machine, ScopeKey, Source, keys};
use stockman_fixtures::objects::*;
use stockman_planner::{NodeHealth, Task, Workload};
use stockman_state::NotReady;

use super::harness::*;
use crate::observe::{
    contents, credentials, demand, inventory, nodes, objects, sources, store_health, workload,
};

#[tokio::test(start_paused = true)]
async fn what_was_deleted_during_an_outage_of_the_store_is_found_gone() {
    let manager = Manager::new();
    manager.store.put(&machine("a", "stays"));
    objects::follow(manager.context.clone(), Kind::Machine).await.unwrap();
    manager.store.set_away(true);
    manager.store.remove::<Machine>("a/m");
    let mut unreadable = machine("a", "bad");
    unreadable["spec"]["providerID"] = json!(1);
    manager.store.put(&unreadable);
    manager.store.compact();
    pass_seconds(2).await;
    assert_eq!(manager.scope().machines.len(), 2);

    manager.store.heal();
    pass_seconds(2).await;
    let scope = manager.scope();
    assert_eq!(scope.machines.keys().collect::<Vec<_>>(), ["stays"]);
    assert!(scope.is_unreadable(Kind::Machine, Some("bad")));
}

#[tokio::test(start_paused = true)]
async fn credentials_that_were_deleted_during_an_outage_are_forgotten() {
    let manager = Manager::new();
    for uid in ["goes", "stays"] {
        manager
            .attempt(Task::CreateCredentials { cluster: "main".into(), uid: uid.into() })
            .await
            .unwrap();
    }
    credentials::follow(manager.context.clone()).await.unwrap();
    manager.store.set_away(true);
    manager.store.remove::<Secret>("a/cluster-credentials-goes");
    manager.store.compact();
    manager.store.heal();
    pass_seconds(2).await;
    assert_eq!(manager.scope().credentials, ["stays".into()].into());
}

#[tokio::test(start_paused = true)]
async fn one_missed_probe_of_the_store_is_forgiven_and_two_are_not() {
    let manager = Manager::new();
    tokio::spawn(store_health::follow(manager.context.clone()));
    manager.store.fail_next("get /readyz", 2, 500);
    let mut troubles = Vec::new();
    for seconds in [3, 2, 2] {
        pass_seconds(seconds).await;
        troubles.push(matches!(manager.context.state.readiness(), Err(NotReady::Store(_))));
    }
    assert_eq!(troubles, [false, true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_sites_listing_follows_its_provider_through_an_outage() {
    let manager = Manager::new();
    let count = || {
        manager.context.state.unscoped().inventory("site").ok().map(|listed| listed.instances.len())
    };
    tokio::spawn(inventory::follow(manager.context.clone()));
    *manager.provider.outage.lock() = Some(Fault::transient("away"));
    pass_seconds(1).await;
    assert_eq!(count(), None);
    *manager.provider.outage.lock() = None;
    manager.provider.instances.lock().push(instance(id("a", "m"), identity(2)));
    pass_seconds(2).await;
    assert_eq!(count(), Some(1));
}

fn node(ready: &str, second: u8) -> Value {
    let condition = json!({
        "type": "Ready", "status": ready, "lastTransitionTime": "2020-01-01T00:00:00Z",
        "lastHeartbeatTime": format!("2020-01-01T00:00:0{second}Z"),
    });
    core("Node", "m", json!({ "status": { "conditions": [condition] } }))
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_alone_wakes_no_planner_and_an_outage_ends_the_watch_of_nodes() {
    use futures::FutureExt;

    let manager = Manager::new();
    let context = manager.context.clone();
    let client = manager.cluster.client();
    manager.cluster.put(&node("True", 1));
    let watch = tokio::spawn(async move { nodes::follow(&context, "a", &client).await });
    let changes = manager.context.state.changes(&ScopeKey::namespaced("a")).unwrap();
    let look = async || {
        pass_seconds(1).await;
        let Workload::Seen(nodes) = &manager.scope().workload else { panic!("it is not in sight") };
        let health = nodes.get("m").map(|node| node.health.clone());
        (changes.until_worth_planning().now_or_never().is_some(), health)
    };
    assert!(matches!(look().await, (true, Some(NodeHealth::Ready { .. }))));
    manager.cluster.put(&node("True", 2));
    assert!(matches!(look().await, (false, Some(NodeHealth::Ready { .. }))));
    manager.cluster.put(&node("Unknown", 2));
    assert!(matches!(look().await, (true, Some(NodeHealth::Unreachable))));
    manager.cluster.remove::<Node>("m");
    assert!(matches!(look().await, (true, None)));
    manager.cluster.set_away(true);
    assert!(watch.await.unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_clusters_contents_are_known_whole_or_not_at_all() {
    let manager = Manager::new();
    let annotations = json!({ "volume.kubernetes.io/storage-provisioner": keys::VOLUME_DRIVER });
    manager.cluster.put(&core(
        "PersistentVolumeClaim",
        "shop/ours",
        json!({ "metadata": { "annotations": annotations } }),
    ));
    manager.cluster.put(&core("PersistentVolumeClaim", "shop/theirs", json!({})));
    manager.cluster.put(&core(
        "PersistentVolume",
        "v",
        json!({ "spec": { "hostPath": { "path": "/v" } } }),
    ));
    for (name, class) in [("shop/ours", None), ("shop/theirs", Some("other"))] {
        let spec =
            json!({ "type": "LoadBalancer", "ipFamilies": ["IPv4"], "loadBalancerClass": class });
        manager.cluster.put(&core("Service", name, json!({ "spec": spec })));
    }
    let context = manager.context.clone();
    let client = manager.cluster.client();
    tokio::spawn(async move { contents::follow(&context, "a", &client).await });
    let counts = async || {
        pass_seconds(2).await;
        let contents = manager.scope().contents.clone()?;
        Some([contents.volumes.len(), contents.claims.len(), contents.services.len()])
    };
    assert_eq!(counts().await, Some([1, 1, 1]));
    manager.cluster.remove::<PersistentVolumeClaim>("shop/ours");
    assert_eq!(counts().await, Some([1, 0, 1]));
    manager.cluster.set_away(true);
    assert_eq!(counts().await, None);
    manager.cluster.heal();
    assert_eq!(counts().await, Some([1, 0, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_config_map_is_followed_while_a_setting_names_it() {
    let manager = Manager::new();
    let mut with_addon = cluster("a");
    with_addon["spec"]["addons"] = json!([{ "name": "web", "configMap": "files" }]);
    manager.put(&with_addon);
    let mut observer = sources::Observer::default();
    let mut exists = async || {
        observer.follow(&manager.context, "a");
        pass_seconds(1).await;
        manager.scope().sources.get(&Source::ConfigMap("files".into())).map(Option::is_some)
    };
    manager.store.put(&core("ConfigMap", "a/other", json!({})));
    assert_eq!(exists().await, Some(false));
    manager.store.put(&core("ConfigMap", "a/files", json!({ "data": { "k": "v" } })));
    assert_eq!(exists().await, Some(true));
    manager.store.remove::<ConfigMap>("a/files");
    assert_eq!(exists().await, Some(false));
    manager.put(&cluster("a"));
    assert_eq!(exists().await, None);
}

#[tokio::test]
async fn a_cluster_is_dialled_only_while_a_control_plane_machine_runs() {
    stockman_pki::install_tls();
    let manager = Manager::new();
    let endpoint = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut dialled = cluster("a");
    dialled["status"]["foundation"]["endpoint"]["port"] =
        json!(endpoint.local_addr().unwrap().port());
    manager.put(&dialled);
    manager.put(&control_plane_machine("c"));
    manager
        .attempt(Task::CreateCredentials { cluster: "main".into(), uid: "a-main".into() })
        .await
        .unwrap();
    let mut observer = workload::Observer::default();
    let mut follow_with = |running: &str| {
        manager
            .context
            .state
            .listed("site", Ok((None, vec![instance(id("a", running), identity(2))])));
        observer.follow(&manager.context, "a");
        manager.scope().workload.clone()
    };
    assert!(
        matches!(follow_with("m"), Workload::Unreachable(cause) if cause.contains("not running"))
    );
    assert!(manager.context.cluster_client("a").is_err());
    assert!(matches!(follow_with("c"), Workload::NotTried));

    drop(endpoint.accept().await.unwrap());
    let changes = manager.context.state.changes(&ScopeKey::namespaced("a")).unwrap();
    while matches!(manager.scope().workload, Workload::NotTried) {
        changes.until_worth_planning().await;
    }
    assert!(matches!(follow_with("c"), Workload::Unreachable(_)));
}

#[tokio::test(start_paused = true)]
async fn pods_are_watched_only_while_a_pool_autoscales() {
    let manager = Manager::new();
    manager.cluster.put(&core("Pod", "shop/web", json!({ "spec": { "containers": [] } })));
    let context = manager.context.clone();
    let client = manager.cluster.client();
    tokio::spawn(async move { demand::follow(&context, "a", &client).await });
    let pods_with = async |autoscaling: Value| {
        manager.put(&json!({
            "apiVersion": Kind::NodePool.resource().api_version, "kind": "NodePool",
            "metadata": { "namespace": "a", "name": "p" },
            "spec": { "machineType": "small", "autoscaling": autoscaling },
        }));
        pass_seconds(2).await;
        manager.scope().demand.as_ref().map(|demand| demand.pods.len())
    };
    assert_eq!(pods_with(Value::Null).await, None);
    assert_eq!(pods_with(json!({ "min": 1, "max": 3 })).await, Some(1));
    assert_eq!(pods_with(Value::Null).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_tenants_cluster_is_not_read_past_its_bound_and_an_operators_is() {
    let manager = Manager::new();
    let filler = json!({ "metadata": { "annotations": { "filler": "x".repeat(1 << 20) } } });
    for kind in ["Node", "PersistentVolume"] {
        for number in 0..34 {
            manager.cluster.put(&core(kind, &format!("n{number}"), filler.clone()));
        }
    }
    let (context, client) = (&manager.context, manager.cluster.client());
    let failures = async || {
        let limit = std::time::Duration::from_secs(1);
        let of_nodes = tokio::time::timeout(limit, nodes::follow(context, "a", &client)).await;
        let of_volumes = tokio::time::timeout(limit, contents::follow(context, "a", &client)).await;
        [of_nodes, of_volumes].map(|ended| ended.ok().map(|failed| failed.unwrap_err().message))
    };
    assert_eq!(failures().await, [None, None]);

    let mut labelled = json!(manager.scope().cluster().unwrap());
    labelled["metadata"]["labels"] = json!({ keys::TENANT_LABEL: "acme" });
    manager.put(&labelled);
    let [of_nodes, of_volumes] = failures().await.map(Option::unwrap);
    assert!(of_nodes.starts_with("its Nodes are past a tenant's bound of 32 MiB"), "{of_nodes}");
    assert!(of_volumes.starts_with("its volumes"), "{of_volumes}");
}
